"""The tutorial's commands, and then those of the other pages on the service that it leaves running."""

import json
import logging
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from freshrec import Freshrec, FreshrecError
from freshrec.cli import app
from freshrec.pipeline.models import MODELS
from freshrec.pipeline.ranking.features import FEATURE_GROUPS
from freshrec.pipeline.retrieval.sources import SOURCES
from freshrec.pipeline.updates import UPDATES
from tests.examples import python_example
from tests.services import free_ports, fresh_database
from tests.shops import TINY, learn_shop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
RUN_IN_TURN = (
    "tutorial.md",
    "how-to/go-live-on-kafka.md",
    "reference/http.md",
    "how-to/undo-bad-learning.md",
    "how-to/forget-a-user.md",
    "reference/exports.md",
    "how-to/back-up-and-upgrade.md",
    "how-to/monitor.md",
)


def read(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def metrics_named_in(page):
    return re.findall(r"freshrec_\w+", read(page))


def commands(page):
    """The lines of its `sh` blocks. A `console` block needs the reader's own files, and is not run."""
    blocks = re.findall(r"```sh\n(.*?)```", read(page), re.DOTALL)
    return [line for block in blocks for line in block.splitlines()]


class Shell:
    """Short commands run in this process, which spares each of them the import of torch."""

    def __init__(self, monkeypatch, changes):
        self.monkeypatch, self.changes, self.service = monkeypatch, changes, None

    def run(self, line):
        for old, new in self.changes.items():
            line = line.replace(old, new)
        words = shlex.split(line)
        if words[0] == "export":
            for word in words[1:]:
                self.monkeypatch.setenv(*word.split("=", 1))
        elif words[0] == "kill":
            assert self.stop() == 0
        elif words[-1] == "&":
            self.service = subprocess.Popen([sys.executable, "-m", *words[:-1]])
        elif words[0] == "freshrec":
            result = CliRunner().invoke(app, words[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.stdout
        else:
            line = re.sub("^python", shlex.quote(sys.executable), line)
            line = re.sub("^curl", "curl -q --noproxy '*' --fail-with-body", line)
            done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, (line, done.stdout, done.stderr)
            return done.stdout
        return ""

    def stop(self):
        self.service.terminate()
        return self.service.wait(120)


@pytest.fixture
def shell(monkeypatch, tmp_path, postgres_url, brokers, topic):
    (port,) = free_ports(1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])  # Each command installs its own.
    for name, value in (TINY | {"port": port, "group": topic, "database_patience": "30s"}).items():
        monkeypatch.setenv(f"FRESHREC_{name.upper()}", str(value))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    changes = {
        "postgresql://freshrec:PASSWORD@localhost/freshrec": postgres_url,
        "localhost:9092": brokers,
        "--topic events": f"--topic {topic}",
        "127.0.0.1:8000": f"127.0.0.1:{port}",
    }
    opened = Shell(monkeypatch, changes)
    yield opened
    if opened.service:
        opened.stop()


def test_the_commands_run_and_do_what_the_pages_say(shell, postgres_server_url):
    lines = [line for page in RUN_IN_TURN for line in commands(page)]
    said = [(line, shell.run(line)) for line in lines]

    def outputs(words):
        return [output for line, output in said if words in line]

    assert [json.loads(one)["source"] for one in outputs("/recommend/ada")] == ["trending", "personal"]
    assert "Recall@20" in Path("report.html").read_text(encoding="utf-8")
    assert len(json.loads(outputs("/rerank")[0])["items"]) == 3
    assert "live and held" in outputs("freshrec rollback")[0]
    assert "trained from nothing" in outputs("exclude --from")[0]
    assert re.match("Erased [1-9]", outputs("forget")[0])
    for name in metrics_named_in("how-to/monitor.md") + metrics_named_in("reference/health.md"):
        assert f"# TYPE {name} " in outputs("/metrics")[0]

    rows = subprocess.check_output(["pg_restore", "--file=-", "freshrec.dump"], text=True)
    assert re.search(r"\bu14\b", rows)
    assert not re.search(r"\bu13\b", rows)
    assert shell.stop() == 0
    with fresh_database(postgres_server_url) as url, Freshrec(url) as restored, Freshrec() as original:
        subprocess.run(["pg_restore", "--dbname", url, "freshrec.dump"], check=True)
        assert restored.status().events == original.status().events
        assert restored.recommend("u7").source == "personal"


def test_the_shops_how_to_gives_each_page_its_list(shell):
    page = read("how-to/serve-a-whole-shop.md")
    Path("freshrec.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    said = [(line, shell.run(line)) for line in commands("how-to/serve-a-whole-shop.md")]
    home, product, cart, merged = (json.loads(output) for line, output in said if "/shelves/" in line)
    for answer in (home, merged):
        assert (answer["source"], len({item["fields"]["brand"] for item in answer["items"]})) == ("personal", 8)
        assert min(item["fields"]["price"] for item in answer["items"]) >= 10
    with Freshrec() as rec:
        (own,) = rec.recommend(None, among=["i42"], fields=["categories"]).items
    assert [item["fields"]["categories"] for item in product["items"]] == [own.fields["categories"]] * 4
    assert len({item["item_id"] for item in cart["items"]} - {"i42", "i34"}) == 4
    mailing = pl.read_csv("mailing.csv")
    assert set(mailing["user_id"].value_counts()["count"]) == {3}
    assert ("ada" in mailing["user_id"], "i34" in mailing["item_id"]) == (True, False)
    assert len(json.loads(said[-2][1])["users"]) == 50


def test_the_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/write_settings.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["render"](), "Run python docs/write_settings.py"


def python_block(page):
    return re.search(r"```python\n(.*?)```", read(page), re.DOTALL)[1]


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(python_block("reference/python.md"), {})
    listed, verdict = capsys.readouterr().out.splitlines()
    assert listed.startswith("personal [('i")
    assert "Recall@20" in verdict


def test_the_example_model_learns_and_recommends(sqlite_url, monkeypatch):
    monkeypatch.setitem(MODELS, "mean", python_example("MeanOfHistory"))
    with pytest.raises(FreshrecError, match="imsr needs interest vectors"):
        learn_shop(sqlite_url, model="mean")
    with learn_shop(sqlite_url, model="mean", update="finetune") as rec:
        assert len(rec.recommend("u7", explain=True).items) == 20
        assert rec.versions()[-1].settings["model"] == "mean"


def test_the_example_update_method_learns(sqlite_url, monkeypatch):
    monkeypatch.setitem(UPDATES, "newest-replay", python_example("NewestReplay"))
    with learn_shop(sqlite_url, update="newest-replay") as rec:
        assert [version.verdict for version in rec.versions()] == ["accepted"] * 4


def test_the_architecture_page_lists_every_folder_source_and_feature():
    page = read("architecture.md")
    tops = ("freshrec", "pipeline", "migrations", "benchmarks")
    packages = [path.parent.relative_to(ROOT) for top in tops for path in (ROOT / top).rglob("__init__.py")]
    folders = [f"\n{'  ' * (len(one.parts) - 1)}{one.name}/" for one in packages]
    names = [*SOURCES, *FEATURE_GROUPS, *(name for group in FEATURE_GROUPS.values() for name in group.names)]
    assert [one for one in (*folders, *(f"`{name}`" for name in names)) if one not in page] == []


def links(page):
    """The file and the heading that each of its relative links leads to."""
    found = (link.partition("#") for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", read(page)))
    return [((page.parent / file).resolve() if file else page.resolve(), heading) for file, _, heading in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [(file, to) for file, to in links(page) if not file.exists() or (to and to not in anchors(file))] == []


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}
