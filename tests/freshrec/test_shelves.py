"""Shelves and audiences through Python, the command line and HTTP."""

import json
import threading

import msgspec
import pytest
from typer.testing import CliRunner

from freshrec import Freshrec, FreshrecError
from freshrec.cli import app
from freshrec.http import serve
from tests.shops import ids, serving, shop_store

CONFIG = """
[shelves.home]
k = 6
where = "price >= :least -- Nothing too cheap."
params = { least = 50 }
max_per = { brand = 2 }
exclude = ["i99"]
explain = true

[shelves.cart]
kind = "together"
explain = false
"""
HOME = {"where": "price >= 50", "max_per": {"brand": 2}, "exclude": ["i99"], "explain": True}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("shelves") / "freshrec.toml").write_text(CONFIG)
    return path


@pytest.fixture(scope="module")
def rec(config):
    with shop_store(config.parent, config=config) as opened:
        opened.items([{"item_id": f"i{n}", "price": n, "brand": f"b{n % 7}"} for n in range(1, 101)])
        yield opened


@pytest.fixture(scope="module")
def client(rec):
    with serving(rec) as opened:
        yield opened


def command(rec, *words):
    words = [*map(str, words), "--db", rec.settings.db.get_secret_value(), "--json"]
    return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)


def test_a_shelf_answers_as_its_request_does_at_every_door(rec, client, config):
    for name, user, flags, query, expected in (
        ("home", ["u1"], [], {"user_id": "u1"}, rec.recommend("u1", 6, **HOME)),
        ("home", [], ["-k", 3], {"k": 3}, rec.recommend(None, 3, **HOME)),
        ("cart", [], ["--items", "i1"], {"items": "i1"}, rec.recommend(None, kind="together", items=["i1"])),
    ):
        options = {option: value for option, value in query.items() if option != "user_id"}
        assert rec.shelf(name, *user, **options).items == expected.items
        listed = msgspec.to_builtins(expected.items)
        assert client.get(f"/shelves/{name}", params=query).json()["items"] == listed
        assert command(rec, "recommend", *user, "--shelf", name, *flags, "--config", config)["items"] == listed


def test_a_callers_rules_add_to_the_shelfs_and_cannot_undo_its_condition(rec, client):
    def prices(**options):
        return {int(name[1:]) for name in ids(rec.shelf("home", None, 50, **options))}

    assert prices(where="price < 53 OR price > 97", exclude=["i51"]) == {50, 52, 98, 100}
    assert prices(params={"least": 98}) == {98, 100}
    assert client.get("/shelves/home", params={"where": "1 = 1) OR (1 = 1"}).status_code == 422
    missing = client.get("/shelves/hom")
    assert (missing.status_code, "home, cart" in missing.text) == (404, True)


def test_a_shelf_gives_way_where_a_callers_options_clash_with_it(rec):
    with Freshrec(rec.settings, shelves={"sale": {"untouched": 3, "pin": {"i1": 1, "i3": 2}, "exclude": 7}}) as other:
        assert ids(other.shelf("sale", None, 2, pin={"i2": 1})) == ["i2", "i3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "best"}, "no kind 'best'"),
        ({"wher": "price > 1"}, "no option 'wher'"),
        ({"k": 0}, "k must be from 1"),
        ({"where": "price >"}, "where: Cannot read"),
        ({"boost": {"price > (SELECT 1)": 2}}, "boost: A condition cannot have"),
    ],
)
def test_a_wrong_shelf_is_refused_at_the_start_by_its_name_and_option(sqlite_url, options, message):
    with pytest.raises(FreshrecError, match=f"Shelf sale: .*{message}"):
        Freshrec(sqlite_url, shelves={"home": {}, "sale": options})


@pytest.mark.parametrize("options", [{"where": "cost > 1"}, {"max_per": {"cost": 1}}, {"fields": ["cost"]}])
def test_a_column_that_the_catalogue_lacks_stops_a_server_from_starting(rec, options, monkeypatch):
    monkeypatch.setattr("freshrec.http.server._FIRST_LOAD_SECONDS", 120)
    settings, message = rec.settings.replace(port=0, shelves={"sale": options}), f"Shelf sale: {min(options)}: .*'cost'"
    (stop := threading.Event()).set()
    with pytest.raises(FreshrecError, match=message):
        serve(settings, stop)
    with Freshrec(settings) as other, pytest.raises(FreshrecError, match=message):
        other.shelf("sale", "u1")


def test_an_audience_is_the_same_at_every_door(rec, client):
    expected = {"item_id": "i7", "users": msgspec.to_builtins(rec.audience("i7", 30))}
    assert len(expected["users"]) == 30
    assert client.get("/audience/i7?k=30").json() == command(rec, "audience", "i7", "-k", 30) == expected


def test_a_visitor_needs_no_id_and_a_route_that_gives_an_option_does_not_take_it_again(rec, client):
    expected = msgspec.to_builtins(rec.recommend(None, explain=True))
    assert expected["user_id"] is None
    assert client.get("/recommend").json() == client.get("/recommend?user_id=").json() == expected
    assert command(rec, "recommend", "--explain") == expected
    assert [client.get(f"/similar/i1?{query}").status_code for query in ("kind=new", "items=i2")] == [422, 422]
