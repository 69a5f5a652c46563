from urllib.parse import urlencode

import pytest

from freshrec.http.examples import EXAMPLES
from tests.browser import Page, open_page
from tests.shops import clicks, ids, metric, serving, shop_store
from tests.streams import wait_until

SCRIPT = "<script>document.title='run'</script>"
KINDS_SHOWN = ("similar", "together")
USER = '"><img src=x>/&'


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("dashboard"), gate=False) as opened:
        opened.items([{"item_id": f"i{n}", "title": SCRIPT, "categories": ["<script>"]} for n in range(101)])
        opened.ingest([*clicks(USER, ["i1", "i2"], event_type=SCRIPT), {"user_id": SCRIPT}])
        opened.refresh(flush=True)
        yield opened


@pytest.fixture(scope="module")
def client(rec):
    with serving(rec, api_key="clients-key") as opened:
        opened.auth = ("", "clients-key")
        yield opened


@pytest.fixture
def visit(client, browser):
    login = {"username": "anyone", "password": "clients-key"}
    return lambda path: open_page(browser, f"http://127.0.0.1:{client.base_url.port}{path}", http_credentials=login)


def test_in_a_browser_with_a_key_the_pages_show_and_titles_stay_text(client, visit):
    overview = visit("/")
    assert "Version 5 is serving" in overview.text
    assert "4,002" in overview.text
    assert overview.tags.count("svg") == 2
    user = visit(f"/user?{urlencode({'id': USER})}")
    assert f"User {USER}" in user.text
    assert user.tags.count("circle") == 2
    for page in (overview, user):
        assert SCRIPT in page.text
        assert not {"script", "img"} & set(page.tags)


def test_an_items_page_shows_its_attributes_trend_and_related_items(client, rec, visit):
    rec.items([{"item_id": "i1", "price": 12.5, SCRIPT: "yes"}, {"item_id": USER, "in_stock": False}])
    wait_until(lambda: client.get("/item", params={"id": USER}).status_code == 200)
    page = visit("/item?id=i1")
    assert all(text in page.text for text in (SCRIPT, "12.5", "People a day", "of all items"))
    assert "script" not in page.tags
    related = [ids(client.get("/recommend", params={"kind": kind, "items": "i1", "k": 10})) for kind in KINDS_SHOWN]
    assert [link[8:] for link in page.links if link.startswith("item?id=")] == [*related[0], *related[1]]
    unsold = visit(f"/item?{urlencode({'id': USER})}")
    assert ("is in no list" in unsold.text, "img" in unsold.tags) == (True, False)
    assert client.get("/item?id=typo").status_code == 404


def test_the_form_tries_any_request_and_keeps_what_was_typed(client, rec, browser, visit):
    assert "For a visitor" in visit("/try?fields=title").text
    with browser.new_context(http_credentials={"username": "anyone", "password": "clients-key"}) as context:
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{client.base_url.port}/try")
        page.select_option("[name=kind]", "together")
        for name, text in {"user_id": "u1", "items": "i1\ni2", "k": "3", "where": "title <> '</textarea>'"}.items():
            page.fill(f"[name={name}]", text)
        with page.expect_navigation():
            page.click("text=Show the list")
        expected = client.get("/recommend/u1?kind=together&items=i1&items=i2&k=3&where=title<>''")
        assert [link.get_attribute("title") for link in page.locator("td a").all()] == ids(expected)
        assert page.locator("td.keep").all_inner_texts() == [item["reason"] for item in expected.json()["items"]]
        page.fill("[name=where]", "cost > 1")
        with page.expect_navigation():
            page.click("text=Show the list")
        assert "no column 'cost'" in page.inner_text("[role=status]")
        assert page.input_value("[name=items]") == "i1\ni2"


def test_no_page_loads_anything_and_every_link_works(client):
    for path in ("/", "/docs", "/user?id=u1", "/item?id=i1", "/try?user_id=u1"):
        reply = client.get(path)
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        for link in set(Page(reply.text).links) - {"data:,", "./user", "./item"}:
            assert "//" not in link
            assert client.get(link).status_code == 200, link
    docs = Page(client.get("/docs").text).text
    assert all(path in docs for path in client.get("/openapi.json").json()["paths"])


def test_new_interests_are_marked(client, rec):
    new = {user: sum(one.new for one in rec.interests(user)) for user in ("u1", "u2", "u3")}
    for link in (link for link in Page(client.get("/").text).links if link.startswith("user?id=u")):
        user = link.partition("=")[2]
        new[user] = sum(one.new for one in rec.interests(user))
    assert max(new.values()) > 0
    assert {user: client.get(f"/user?id={user}").text.count(">new</span>") for user in new} == new


def test_trouble_is_said_first_and_an_unknown_user_plainly(client, rec):
    reply = client.get("/user?id=stranger")
    assert (reply.status_code, "has no event yet" in reply.text) == (404, True)
    rec.rollback()
    page = client.get("/").text
    assert 'warn" role="status">A rollback holds the live version. <code>freshrec release</code>' in page
    assert "versions 2, 3, 4 went on to learn" in page
    assert metric(client, 'freshrec_healthy{check="learning"}') == 0
    assert client.get("/status").json()["health"]["summary"] == rec.status().health.summary
    rec.promote(5)


def test_history_has_its_total_and_pages(client, rec, visit):
    total, page = len(rec.history("u1")), visit("/user?id=u1")
    assert f"1 to 10 of {total}" in page.text
    older = next(link for link in page.links if "skip=10" in link)
    assert f"11 to 20 of {total}" in Page(client.get(older).text).text


def test_a_wrong_address_gives_a_browser_a_page_and_a_program_json(client, visit):
    page = visit("/no/such/page")
    assert "There is no page at this address" in page.text
    assert "../../docs" in page.links
    assert client.get("/no/such/page").json() == {"detail": "Not Found"}


def test_the_api_page_explains_values_fields_and_metrics(visit):
    text = visit("/docs").text
    assert all(part in text for part in ("exclude=a&exclude=b", "session_id", "freshrec_healthy"))
    assert "`" not in text


def fields(value, path=""):
    if isinstance(value, list):
        return set().union(*(fields(one, path) for one in value))
    if isinstance(value, dict):
        return {path}.union(*(fields(one, f"{path}.{name}") for name, one in value.items()))
    return {path}


def test_each_routes_example_call_works_and_gives_the_fields_of_its_example_reply(tmp_path):
    with shop_store(tmp_path) as rec, serving(rec, admin_key="admins-own-key", shelves={"home": {}}) as client:
        rec.ingest([*clicks("u2", ["tent-2", "stove-1"]), {"user_id": "u2"}])
        rec.refresh(flush=True)
        wait_until(lambda: client.get("/recommend/u1").json()["version"] == 5)
        paths, key = client.get("/openapi.json").json()["paths"], {"Authorization": "Bearer admins-own-key"}
        for path, method in ((path, method.upper()) for path, methods in paths.items() for method in methods):
            example = EXAMPLES.get(f"{method} {path}") or EXAMPLES[path]
            reply = client.request(method, example.target, json=example.body, headers=key)
            assert reply.status_code == 200, (path, reply.text)
            if isinstance(example.reply, str):
                assert example.reply in reply.text
            else:
                assert fields(example.reply) <= fields(reply.json()), path
