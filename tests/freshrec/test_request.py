"""Every option reaches the one request from every front door."""

import json
import shlex

import msgspec
import polars as pl
import pytest
from typer.testing import CliRunner

from freshrec.cli import app
from freshrec.pipeline.serving.request import Options
from freshrec.pipeline.settings.units import DAY, wall_clock
from tests.figures import listed, log_lists
from tests.shops import ids, serving, shop_store

OPTIONS = {
    "kind": ("trending", "--kind trending"),
    "items": (["i3", "i4"], "--items i3 --items i4"),
    "k": (3, "-k 3"),
    "category": (["Camping", "Kitchen"], "--category Camping --category Kitchen"),
    "domain": ("books", "--domain books"),
    "exclude": ([f"i{n}" for n in range(50)], " ".join(f"--exclude i{n}" for n in range(50))),
    "exclude_seen": (True, "--exclude-seen"),
    "diversity": (1, "--diversity 1"),
    "untouched": (1, "--untouched 1"),
    "among": (["i1", "i2", "i3"], "--among i1 --among i2 --among i3"),
    "where": ("price > 60 AND brand <> 'b1'", "--where \"price > 60 AND brand <> 'b1'\""),
    "params": ({"least": 80}, "--params least=80 --where price>=:least"),
    "boost": ({"price >= 95": 1e6}, "--boost 'price >= 95=1e6'"),
    "pin": ({"unsold": 2}, "--pin unsold=2"),
    "max_per": ({"brand": 1}, "--max-per brand=1"),
    "offset": (5, "--offset 5"),
    "fields": (["price", "categories"], "--fields price --fields categories"),
    "fatigue": (False, "--no-fatigue"),
    "explain": (True, "--explain"),
}


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("request")) as opened:
        opened.items(
            [{"item_id": "unsold"}, *({"item_id": f"i{n}", "price": n, "brand": f"b{n % 7}"} for n in range(1, 101))]
        )
        ignored = ids(opened.recommend("u1", 2))
        log_lists(opened, [listed(opened, "u1", wall_clock() - days * DAY, ignored) for days in (1, 2, 3)])
        yield opened


@pytest.fixture(scope="module")
def client(rec):
    with serving(rec) as opened:
        yield opened


@pytest.mark.parametrize("name", Options.model_fields)
def test_an_option_changes_the_list_alike_at_every_door(rec, client, tmp_path, name):
    value, flags = OPTIONS[name]
    if name == "exclude_seen" and rec.recommend("u1", exclude_seen=True) == rec.recommend("u1"):
        value, flags = False, "--include-seen"
    options, db = {"explain": False, name: value}, rec.settings.db.get_secret_value()
    options |= {"where": "price>=:least"} if name == "params" else {}
    query = options | ({name: [f"{key}={one}" for key, one in value.items()]} if isinstance(value, dict) else {})

    def command(*words):
        result = CliRunner().invoke(app, [*words, *shlex.split(flags), "--db", db, "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    answer = msgspec.to_builtins(rec.recommend("u1", **options))
    assert answer != msgspec.to_builtins(rec.recommend("u1"))
    assert command("recommend", "u1") == client.get("/recommend/u1", params=query).json() == answer
    assert client.post("/recommend", json=options | {"users": ["u1"]}).json() == [answer]
    command("export", str(tmp_path / "lists.parquet"))
    exported = pl.read_parquet(tmp_path / "lists.parquet").filter(user_id="u1")
    assert exported["item_id"].to_list() == [item["item_id"] for item in answer["items"]]
    assert ("reason" in exported, "price" in exported) == (options["explain"], name == "fields")

    if name in ("kind", "items"):  # `similar` gives these itself.
        return
    alike = msgspec.to_builtins(rec.similar("i60", **options))
    assert (alike == msgspec.to_builtins(rec.similar("i60"))) == (name in ("exclude_seen", "fatigue"))
    assert command("similar", "i60")["items"] == client.get("/similar/i60", params=query).json()["items"] == alike


def test_each_door_keeps_its_own_default_for_reasons(rec, client):
    assert rec.recommend("u1").items[0].reason is None
    assert "reason" in client.get("/recommend/u1").json()["items"][0]
    assert "reason" not in client.get("/similar/i60").json()["items"][0]
