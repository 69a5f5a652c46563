import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import msgspec
import pytest

from freshrec import Freshrec
from freshrec.pipeline.models import MODELS
from tests.shops import TINY, clicks, ids, in_category, metric, serving, shop, shop_store


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("routes")) as opened:
        yield opened


@pytest.fixture(scope="module")
def client(rec):
    with serving(rec, max_body_bytes=200_000) as opened:
        yield opened


def plain(value):
    return msgspec.to_builtins(value)


def test_every_route_answers_as_the_python_api_does(client, rec):
    options = {"category": ["Camping", "Kitchen"], "domain": "gear", "exclude": ["i1", "i2"], "k": 3}
    assert client.get("/recommend/u1").json() == plain(rec.recommend("u1", explain=True))
    assert client.get("/recommend/u1", params=options | {"explain": False}).json() == plain(
        rec.recommend("u1", **options)
    )
    assert client.post("/session", json={"items": ["i1", "i2"]}).json() == plain(
        rec.recommend_session(["i1", "i2"], explain=True)
    )
    assert client.get("/similar/i1", params=options).json()["items"] == plain(rec.similar("i1", **options))
    assert client.get("/interests/u1").json()["interests"] == plain(rec.interests("u1"))
    assert client.get("/status").json()["live_version"] == 4
    assert [one["verdict"] for one in client.get("/versions").json()] == ["accepted"] * 4


def test_a_batch_keeps_its_order_and_its_repeats(client, rec):
    users = [f"u{n}" for n in range(120, 0, -1)] + ["u1", 7]
    answers = client.post("/recommend", json={"users": users, "k": 5}).json()
    assert [one["user_id"] for one in answers] == list(map(str, users))
    assert [[item["item_id"] for item in one["items"]] for one in answers] == list(
        map(ids, rec.recommend_many(users, 5))
    )
    assert answers[-1]["source"] == "trending"


def test_reranking_orders_the_callers_items_and_puts_unknown_ones_last(client, rec):
    best = ids(rec.recommend("u1", 60))
    body = {"user_id": "u1", "items": ["nowhere", best[50], best[0], best[0]]}
    assert ids(client.post("/rerank", json=body)) == [best[0], best[50], "nowhere"]
    assert ids(client.post("/rerank", json=body | {"k": 1})) == [best[0]]
    assert ids(client.post("/rerank", json=body | {"items": []})) == []


@pytest.mark.parametrize("user", ["a/b/c", "/lead/", "日本語 ✓", "50%?x=1#y", "0054890"])
def test_any_id_can_post_an_event_that_counts_at_once(client, user):
    path, item = f"/recommend/{quote(user, safe='')}", f"{user}!"
    assert client.get(path).json()["source"] == "trending"
    assert client.post("/events", json=clicks(user, [in_category("Camping")[0], item])).json()["accepted"] == 2
    answer = client.get(path).json()
    assert (answer["user_id"], answer["source"]) == (user, "personal")
    assert client.get(f"/similar/{quote(item)}").json()["item_id"] == item


def test_events_come_as_an_object_a_list_or_lines_and_the_counts_add_up(client):
    one, two, three = clicks("poster", ["i1", "i2", "i3"])
    assert client.post("/events", content=json.dumps(one, indent=2)).json()["accepted"] == 1
    reply = client.post("/events", content="\n".join([json.dumps(one), "{oops", json.dumps(two), ""]))
    reasons = [{"origin": "POST /events, record 2", "reason": "record is not a valid JSON object"}]
    assert reply.json() == {"accepted": 1, "duplicates": 1, "rejected": 1, "rejects": reasons}
    assert client.post("/events", json=[three, 5]).json()["accepted"] == 1
    assert client.post("/events", json=[one]).status_code == 200
    assert client.post("/events", json=[one | {"timestamp": "soon"}]).status_code == 422
    assert "soon" in client.get("/rejects?limit=1").json()[0]["raw"]


def test_hiding_an_item_needs_no_refresh_and_erases_no_other_field(client, rec):
    first, second = ids(client.get("/recommend/u2?k=2"))
    title = rec.titles([first])
    change = [{"item_id": first, "hidden": True}, {"item_id": second, "title": "Renamed"}, {"title": "?"}]
    reply = client.post("/items", json=change).json()
    assert (reply["changed"], reply["rejected"]) == (2, 1)
    assert first not in ids(client.get("/recommend/u2?k=1000"))
    assert rec.titles([first, second]) == [*title, "Renamed"]


def test_posted_attributes_are_kept_with_their_types_and_lists_are_still_served(client):
    first = ids(client.get("/recommend/u2?k=1"))[0]
    reply = client.post("/items", json={"item_id": first, "Price": 3.5, "sizes": ["S"], "vector": [1, 2]}).json()
    assert (reply["attributes"], reply["vector_length"]) == ({"price": "number", "sizes": "list"}, 2)
    assert ids(client.get("/recommend/u2?k=1")) == [first]
    refused = client.post("/items", json={"item_id": first, "vector": [1, 2, 3]})
    assert refused.status_code == 422
    assert "has 3 numbers, but the catalogue's have 2" in refused.json()["rejects"][0]["reason"]


def test_concurrent_requests_share_rankings_and_each_gets_its_own_answer(client):
    asked = [f"/recommend/u{n % 50}?k={3 + n % 2}" for n in range(200)]
    calls = metric(client, "freshrec_rankings_total")
    with ThreadPoolExecutor(16) as pool:
        got = list(pool.map(lambda path: ids(client.get(path)), asked))
    assert metric(client, "freshrec_rankings_total") - calls < len(asked)
    alone = {path: ids(client.get(path)) for path in set(asked)}
    assert got == [alone[path] for path in asked]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/recommend/u1?k=0", None, 422, "query.k"),
        ("/recommend/u1?k=1001", None, 422, "1000"),
        ("/recommend/u1?diversity=nan", None, 422, "diversity"),
        ("/recommend/u1?k=2&untouched=3", None, 422, "untouched"),
        ("/recommend/u1?categroy=x", None, 422, "categroy"),
        ("/recommend/" + "x" * 257, None, 422, "256"),
        ("/recommend/", None, 422, "user_id"),
        ("/similar/nowhere", None, 404, "no event yet"),
        ("/interests/a%00b", None, 404, "no event yet"),
        ("/recommend", json.dumps({"users": ["u"] * 1001}), 422, "1000"),
        ("/recommend", json.dumps({"users": ["u"] * 101, "k": 1000}), 422, "fewer users"),
        ("/recommend", '{"users": ["\\ud800"]}', 422, "users"),
        ("/recommend", '{"users": ["a"], "\\ud800": 1}', 422, "body"),
        ("/recommend", "{", 422, "JSON"),
        ("/recommend", "[" * 100_000, 400, "parsing"),
        ("/rerank", json.dumps({"user_id": "u", "items": ["i"] * 1001}), 422, "1000"),
        ("/events", "", 422, "JSON object"),
        ("/events", "[]", 422, "from 1 to"),
        ("/events", "[" * 50_000 + "]" * 50_000, 422, "JSON object"),
        ("/events", "[" * 102 + "]" * 102, 422, "at most 100 deep"),
        ("/events", "{}\n" * 10_001, 422, "from 1 to 10000"),
        ("/events", " " * 200_001, 413, "max_body_bytes"),
        ("/items", iter([b" " * 70_000] * 3), 413, "max_body_bytes"),
    ],
    ids=lambda value: str(value)[:24] if isinstance(value, str | int) else "",
)
def test_bad_requests_get_a_short_plain_refusal(client, path, body, status, words):
    reply = client.get(path) if body is None else client.post(path, content=body)
    assert reply.status_code == status
    assert words in reply.json()["detail"]
    assert len(reply.content) < 400


def test_metrics_hold_the_stores_own_figures_and_no_id(client, rec):
    client.get("/recommend/secret-user")
    status, last = rec.status(), rec.versions()[-1]
    for name, value in {
        "freshrec_events": status.events,
        "freshrec_rejects": status.rejects,
        "freshrec_served_version": 4,
        "freshrec_covered_until_timestamp_seconds": status.covered_until / 1e6,
        "freshrec_refresh_seconds": last.metrics["seconds"],
        'freshrec_recall{horizon="next_event",ranker="live"}': last.metrics["next_event_recall"],
        'freshrec_tasks{state="failing"}': 0,
    }.items():
        assert metric(client, name) == pytest.approx(value, rel=1e-12), name
    assert metric(client, 'freshrec_request_seconds_count{route="/recommend/{user_id}",status="200"}') >= 1
    assert "secret-user" not in client.get("/metrics").text


def test_an_empty_store_is_ready_for_events_and_serves_from_the_first_few(sqlite_url):
    with Freshrec(sqlite_url, **TINY) as rec, serving(rec) as client:
        reply = client.get("/recommend/ada")
        assert (reply.status_code, "not enough data" in reply.text) == (503, True)
        assert "This store is empty" in client.get("/").text
        assert metric(client, "freshrec_live_version") is None
        client.post("/events", json=clicks("ada", list("abcdef")))
        answer = client.get("/recommend/bob").json()
        assert (answer["version"], len(answer["items"])) == (None, 6)
        assert "No scheduler is running, so nothing is trained" in client.get("/").text
        assert "no version yet" in client.get("/user?id=ada").text


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"comirec-sa"}))
def test_a_change_of_model_is_picked_up_and_every_route_fits_it(tmp_path, model):
    with shop_store(tmp_path, model=model, update="finetune", base_epochs=1) as rec, serving(rec) as client:
        rec.graph(shop().graph)
        rec.retrain()
        client.post("/events", json=clicks("ada", ["i1", "novelty"]))
        assert client.get("/recommend/ada").json()["version"] == 5
        for reply in (
            client.get("/recommend/u1"),
            client.get("/similar/novelty"),
            client.post("/session", json={"items": ["i1", "novelty"]}),
        ):
            assert len(set(ids(reply))) == 20
        assert "novelty" in client.get("/user?id=ada").text
        offered = "interest vectors" in MODELS[model].offers
        assert client.get("/interests/u1").status_code == (200 if offered else 422)
        assert rec.export(tmp_path / "items.csv", "items") > 90


def test_a_posted_event_may_have_a_list_of_items_and_a_bare_nan(client):
    body = '[{"user": "lister", "items": [{"sku": "a"}, {"sku": "b"}], "time": 1700000000, "rating": NaN}]'
    assert client.post("/events", content=body).json()["accepted"] == 2
