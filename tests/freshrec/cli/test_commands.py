import json
import os
import re
import subprocess
import sys

import polars as pl
import pytest

from freshrec.cli import main
from freshrec.pipeline.settings.units import DAY
from tests.shops import END, TINY, shop


@pytest.fixture
def freshrec(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder with quick settings; gives its exit code, output and notes."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "freshrec.toml").write_text("\n".join(f"{key} = {value!r}" for key, value in TINY.items()))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["freshrec", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


def write(path, text):
    path.write_text(text)
    return path


def test_replay_then_a_later_file_goes_on_from_there(freshrec, tmp_path, store_url):
    events, db = shop().events, ("--db", store_url)
    events.filter(pl.col("timestamp") < END - 9 * DAY).write_csv("early.csv")
    events.filter(pl.col("timestamp") >= END - 9 * DAY).write_parquet("late.parquet")
    code, out, notes = freshrec("replay", "early.csv", "--window", "7d", "--last", 1, *db)
    assert (code, out.splitlines()[-1]) == (0, "Version 3 is live.")
    assert "trending" in out
    assert "bought items are left out" in notes
    later = json.loads(freshrec("replay", "late.parquet", "--window", "7d", "--json", *db)[1])["versions"]
    assert [(version["parent"], version["root"]) for version in later] == [(3, 1), (4, 1)]
    assert "already covered" in freshrec("replay", "late.parquet", "--window", "7d", *db)[1]
    assert sum(version["events"] for version in json.loads(freshrec("versions", "--json", *db)[1])) == len(events)

    status = json.loads(freshrec("status", "--json", *db)[1])
    assert (status["events"], status["live_version"]) == (len(events), 5)
    users = write(tmp_path / "users.txt", "u2\nnobody\n")
    lines = [
        json.loads(line)
        for line in freshrec("recommend", "u1", "--users", users, "-k", 3, "--json", *db)[1].splitlines()
    ]
    assert [(line["user_id"], line["source"], line["version"], len(line["items"])) for line in lines] == [
        ("u1", "personal", 5, 3),
        ("u2", "personal", 5, 3),
        ("nobody", "trending", 5, 3),
    ]
    assert set(lines[0]["items"][0]) == {"item_id", "score"}
    assert len(json.loads(freshrec("interests", "u1", "--json", *db)[1])["interests"]) >= 2
    for command in (
        ("recommend", "u1", "--explain"),
        ("similar", "i1"),
        ("interests", "u1"),
        ("versions",),
        ("status",),
    ):
        assert freshrec(*command, *db)[0] == 0


def test_ingest_counts_add_up_and_history_is_in_true_order(freshrec, tmp_path):
    rows = "7,b,1700000020,view\n7.0,a,1700000010,view\n7,b,1700000020,view\n"
    rows += ",c,1700000030,view\n7,[red]c,1700000030,cancel\n"
    log = write(tmp_path / "log.csv", "user_id,item_id,timestamp,event_type\n" + rows)
    assert "4 events, 1 rejected" in freshrec("ingest", log, "--dry-run")[1]
    code, out, notes = freshrec("ingest", log, "--json")
    assert (code, json.loads(out)) == (0, {"accepted": 3, "duplicates": 1, "rejected": 1})
    assert "cancel 1 (not interest)" in notes
    assert "log.csv:5: user_id is missing" in notes
    assert [event["item_id"] for event in json.loads(freshrec("history", 7, "--json")[1])] == ["a", "b", "[red]c"]
    assert "[red]c" in freshrec("history", 7)[1]
    assert freshrec("ingest", write(tmp_path / "bad.csv", "user_id,item_id,timestamp\n1,2,soon\n"))[0] == 1


@pytest.mark.parametrize("rows", ["", "1,2,1700000000\n"])
@pytest.mark.parametrize(
    "command", ["replay log.csv", "backtest log.csv", "recommend 1", "refresh --flush", "retrain", "interests 1"]
)
def test_too_few_events_get_a_plain_message(freshrec, tmp_path, rows, command):
    freshrec("ingest", write(tmp_path / "log.csv", "user_id,item_id,timestamp\n" + rows))
    _, out, notes = freshrec(*command.split())
    assert ("but for its header" if not rows and "log.csv" in command else "not enough data") in out + notes


@pytest.mark.parametrize("users", [1, 6])
@pytest.mark.parametrize("step", [0, 10, 10_000_000])
def test_a_handful_of_events_is_enough_for_a_version(freshrec, tmp_path, users, step):
    rows = "".join(f"u{n % users},i{n},{1700000000 + n * step}\n" for n in range(6))
    assert freshrec("replay", write(tmp_path / "log.csv", "user_id,item_id,timestamp\n" + rows))[0] == 0
    assert len(json.loads(freshrec("recommend", "stranger", "--json")[1])["items"]) == 6


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("replay log.csv --model comirec", "--model one of transformer"),
        ("replay log.csv --window 7", "a number and a unit"),
        ("replay log.csv --until May", "2024-03-31"),
        ("replay missing.csv", "does not exist"),
        ("status --set epoch=3", "did you mean epochs"),
        ("status --config missing.toml", "Cannot read the settings"),
        ("status --db mysql://me:hunter2@host/db", "SQLite file or a Postgres database"),
        ("recommend u1 --set model=nonsense", "There is no model 'nonsense'"),
        ("recommend u1 --set dimension=8", "this command does not learn"),
        ("recommend u1 -k 0", "k must be from 1"),
    ],
)
def test_a_mistake_gets_one_message_with_the_remedy(freshrec, tmp_path, command, remedy):
    write(tmp_path / "log.csv", "user_id,item_id,timestamp\n1,2,1700000000\n")
    code, out, notes = freshrec(*command.split())
    assert (code, out) == (1, "")
    assert remedy in notes
    assert "hunter2" not in notes


def test_a_store_keeps_its_model_until_another_is_named(freshrec):
    shop().events.write_csv("log.csv")
    freshrec("replay", "log.csv", "--window", "7d", "--last", 1, "--model", "mind")
    assert json.loads(freshrec("refresh", "--json")[1])["versions"] == []
    (rebuilt,) = json.loads(freshrec("refresh", "--model", "comirec-dr", "--json")[1])["versions"]
    assert (rebuilt["settings"]["model"], rebuilt["root"], rebuilt["events"]) == ("comirec-dr", rebuilt["number"], 4000)


def test_the_demo_shows_a_scoreboard_and_a_user_and_leaves_nothing_behind(freshrec, tmp_path):
    code, out, _ = freshrec("demo")
    assert code == 0
    assert all(part in out for part in ("simulated", "Recall@20", "Interests of", "personal"))
    interests = re.findall(r"^ *\d+( \(new\))? +([A-Z]\w+(?:, \w+)*) +\d{4}-", out, re.MULTILINE)
    assert (" (new)", re.search(r"took up (\w+)", out)[1]) in interests
    assert len({label for _, label in interests}) == len(interests) > 1
    assert [path.name for path in tmp_path.iterdir()] == ["freshrec.toml"]


@pytest.mark.parametrize(("command", "light"), [("status", "torch polars numpy"), ("ingest log.csv", "torch")])
def test_light_commands_import_no_heavy_library(freshrec, tmp_path, command, light):
    freshrec("ingest", write(tmp_path / "log.csv", "user_id,item_id,timestamp\n1,2,1700000000\n"))
    script = f"import sys; sys.path[:0] = {sys.path!r}; import freshrec.cli as c; "
    script += f"c.app({command.split()}, standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "sqlalchemy" in loaded
    assert not set(light.split()) & set(loaded)


def test_text_in_any_script_is_printed_under_an_ascii_locale(tmp_path):
    (log := tmp_path / "log.csv").write_text("user_id,item_id,timestamp\nu,Поси,1700000000\n", "utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-m", "freshrec", "ingest", "--dry-run", log], env=ascii_only)
    assert "Поси (1)" in output.decode()


def test_items_says_which_attributes_and_vectors_it_kept(freshrec, tmp_path):
    path = write(tmp_path / "items.csv", "id,Brand,price,vector\na,Acme,2,1|2\nb,Acme,3,\nc,,ask,\n")
    assert freshrec("items", path)[1].splitlines()[1:] == [
        "Attributes: brand (text), price (text)",
        "Vectors: 2 numbers each",
        "price is text, because 1 of its 3 values is not a number.",
    ]
    write(path, "id,vector\na,1|2|3\n")
    assert freshrec("items", path)[0] == 1
    assert json.loads(freshrec("items", path, "--replace-vectors", "--json")[1])["vector_length"] == 3
