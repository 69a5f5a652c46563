import re
import threading

import pytest

from freshrec import FreshrecError
from freshrec.http import serve
from freshrec.http.guard import PROBES, check_keys
from tests.shops import clicks, serving, shop_store

KEY, ADMIN = {"Authorization": "Bearer clients-key"}, {"Authorization": "Bearer operators-key"}


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("guard")) as opened:
        yield opened


@pytest.fixture(scope="module")
def keyless(rec):
    with serving(rec) as client:
        yield client


@pytest.fixture(scope="module")
def keyed(rec):
    with serving(rec, api_key="clients-key", admin_key="operators-key") as client:
        yield client


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
def test_any_address_but_loopback_needs_a_key(rec, host):
    for key in (None, " "):
        with pytest.raises(FreshrecError, match="FRESHREC_API_KEY"):
            check_keys(rec.settings.replace(host=host, api_key=key))
    check_keys(rec.settings.replace(host=host, api_key="clients-key"))


def test_the_same_key_twice_and_a_port_in_use_are_plain_mistakes(rec, keyless):
    with pytest.raises(FreshrecError, match="must differ"):
        serve(rec.settings.replace(api_key="one", admin_key="one"), threading.Event())
    with pytest.raises(FreshrecError, match="another --host or --port"):
        serve(rec.settings.replace(port=keyless.base_url.port), threading.Event())


def test_the_key_guards_every_route_but_the_probes(keyed):
    paths = keyed.get("/openapi.json", headers=KEY).json()["paths"]
    routes = [(method, re.sub("{.*}", "u1", path)) for path in paths for method in paths[path]]
    for method, path in [*routes, *(("get", page) for page in ("/", "/user", "/docs", "/openapi.json"))]:
        for headers in ({}, {"Authorization": "Bearer clients-ke"}, {"Authorization": "Basic !"}):
            assert keyed.request(method, path, headers=headers).status_code == (200 if path in PROBES else 401)
    for headers in (KEY, ADMIN, {"X-API-Key": "clients-key"}):
        assert keyed.get("/recommend/u1", headers=headers).status_code == 200


def test_a_last_slash_is_answered_without_a_redirect_and_opens_no_route(keyed):
    assert keyed.post("/events/", json=clicks("slash", ["i1"]), headers=KEY).json()["accepted"] == 1
    assert keyed.get("/recommend/u1/", headers=KEY).json()["user_id"] == "u1/"
    assert keyed.post("/events/", json=[]).status_code == 401
    assert keyed.post("/admin/rollback/", headers=KEY).status_code == 403
    assert [keyed.get(path, headers=KEY).status_code for path in ("/nothing/", "/similar", "/events/")] == [
        404,
        404,
        405,
    ]


def test_a_browsers_password_reads_but_cannot_write(keyed):
    assert keyed.get("/", auth=("anyone", "clients-key")).status_code == 200
    assert keyed.post("/events", json=clicks("a", ["i1"]), auth=("", "clients-key")).status_code == 401
    assert keyed.post("/admin/rollback", auth=("", "operators-key")).status_code == 401


def test_operations_need_the_admin_key_and_show_in_the_next_answer(keyed, keyless):
    assert keyed.post("/admin/rollback", headers=KEY).status_code == 403
    assert "FRESHREC_ADMIN_KEY" in keyless.post("/admin/rollback").text

    def answer():
        return keyed.get("/recommend/u1", headers=KEY).json()

    assert keyed.post("/admin/rollback", headers=ADMIN).json() == {"live_version": 3, "held": True}
    assert answer()["version"] == 3
    assert keyed.post("/admin/release", headers=ADMIN).json() == {"held": False}
    assert keyed.post("/admin/promote", json={"version": 99}, headers=ADMIN).status_code == 422
    assert keyed.post("/admin/promote", json={"version": 4}, headers=ADMIN).status_code == 200
    assert (answer()["version"], answer()["source"]) == (4, "personal")
    assert keyed.post("/admin/forget", json={"user_id": "u1"}, headers=ADMIN).json()["events"] > 0
    assert answer()["source"] == "trending"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
        {"Host": "[oops"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ],
)
def test_another_sites_page_cannot_make_a_keyless_server_act_or_tell(keyless, rec, headers):
    assert keyless.post("/events", json=clicks("intruder", ["i1"]), headers=headers).status_code == 403
    assert keyless.get("/recommend/u2", headers=headers).status_code == 403
    assert rec.history("intruder") == []


def test_its_own_pages_and_a_link_to_them_are_let_in(keyless):
    own = {"Host": "localhost:8000", "Origin": "http://localhost:8000"}
    assert keyless.post("/events", json=clicks("local", ["i1"]), headers=own).status_code == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document", "Host": "[::1]:8000"}
    assert keyless.get("/", headers=link).status_code == 200
