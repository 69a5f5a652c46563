import pytest

from freshrec.cli import demo_experiment
from freshrec.pipeline.settings.units import wall_clock
from tests.browser import Page, open_page
from tests.figures import SETTINGS
from tests.shops import ids, metric, serving, shop, shop_store

SCRIPT = "<script>document.title='run'</script>"


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("shelves")) as opened:
        demo_experiment.run_experiment(opened, shop())
        yield opened


@pytest.fixture(scope="module")
def client(rec):
    experiments = {"first": SETTINGS["experiments"]["first"] | {"description": SCRIPT}}
    with serving(rec, shelves=SETTINGS["shelves"], experiments=experiments) as opened:
        yield opened


def test_answers_are_logged_once_and_show_in_the_metrics_but_previews_and_refusals_are_not(client):
    # A long query takes the declared route, and a short one the shortcut.
    short, long = (
        [client.get("/shelves/home", params={"user_id": f"ü +{n}", **more}).json() for n in range(8)]
        for more in ({}, {"where": "1 = 1" + " " * 1000})
    )
    assert [one | {"request_id": None} for one in short] == [one | {"request_id": None} for one in long]
    assert len({one["request_id"] for one in short + long}) == 16
    external = [one for one in short if one["arm"] == "ours"]
    assert {(one["source"], len(one["items"])) for one in external} == {("external", 0)}
    assert client.get("/shelves/cart").json()["arm"] is None
    assert ids(client.get("/shelves/cart?user_id=u1&k=2")) == ids(client.get("/recommend/u1?k=2"))
    assert client.get("/try?shelf=cart&user_id=u1").status_code == 200
    assert {client.get("/shelves/home", params={"user_id": one["user_id"], "k": 0}).status_code for one in short} == {
        422
    }
    assert client.get("/shelves/nowhere").status_code == 404
    event = {"user_id": external[0]["user_id"], "item_id": "i1", "timestamp": wall_clock(), "value": 12.5}
    assert client.post("/events", json=event | {"request_id": external[0]["request_id"]}).json()["accepted"] == 1

    key = next(link for link in Page(client.get("/shelves").text).links if "=first" in link).rpartition("%40")[2]
    labels = f'arm="ours",experiment="first@{key}"'
    assert metric(client, 'freshrec_shelf_requests_total{arm="",shelf="cart"}') == 2
    assert metric(client, 'freshrec_shelf_lists{arm="",experiment="",shelf="cart"}') == 2
    assert metric(client, f'freshrec_shelf_lists{{{labels},shelf="home"}}') == 2 * len(external)
    assert metric(client, f'freshrec_shelf_value{{{labels},shelf="home"}}') == 12.5
    assert metric(client, f"freshrec_experiment_users{{{labels}}}") == len(external)
    assert metric(client, f"freshrec_experiment_converted_users{{{labels}}}") == 1
    assert metric(client, "freshrec_log_lost_lists_total") == 0


def test_in_a_browser_the_pages_give_the_verdict_and_say_that_the_demos_visitors_are_simulated(rec, client, browser):
    report = rec.experiment(demo_experiment.NAME)
    shelves, experiment = (
        open_page(browser, f"http://127.0.0.1:{client.base_url.port}{path}")
        for path in ("/shelves", f"/experiment?name={report.name}")
    )
    for page in (shelves, experiment):
        assert all(text in page.text for text in (report.verdict, "These visitors are simulated", "ended"))
        assert "script" not in page.tags
    assert SCRIPT in shelves.text
    assert experiment.tags.count("circle") >= 14
    assert all(client.get(link).status_code == 200 for link in shelves.links if link.startswith("experiment"))
    missing = client.get("/experiment", params={"name": SCRIPT})
    assert (missing.status_code, "script" in Page(missing.text).tags) == (404, False)
