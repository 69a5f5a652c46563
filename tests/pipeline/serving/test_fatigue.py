import pytest

from freshrec import Freshrec
from freshrec.pipeline.serving import fatigue
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE, wall_clock
from tests.figures import listed, log_lists
from tests.shops import clicks, ids, serving, shop_store


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("fatigue"), shelves={"home": {}}, exclude_seen=False) as opened:
        yield opened


def show(rec, user, items, *ago):
    log_lists(rec, [listed(rec, user, wall_clock() - time, items) for time in ago])


def impressions(user, items, *ago):
    return [one for time in ago for one in clicks(user, items, wall_clock() - time, event_type="impression")]


@pytest.mark.parametrize("options", [{}, {"kind": "trending"}, {"diversity": 0.5}, {"untouched": 1}])
def test_what_was_shown_in_three_visits_goes_last_and_the_pages_still_join_up(rec, options):
    user = f"u{10 + len(str(options))}"
    top = ids(rec.recommend(user, 25, **options))[:4]
    show(rec, user, top, 3 * DAY, 2 * DAY)
    assert ids(rec.recommend(user, 25, **options))[:4] == top
    show(rec, user, top, HOUR)
    pages = [ids(rec.shelf("home", user, 25, offset=offset, **options)) for offset in range(0, 125, 25)]
    every = [item for page in pages for item in page]
    assert set(every[-4:]) == set(top)
    assert sorted(every) == sorted(ids(rec.recommend(user, 200, fatigue=False)))
    assert ids(rec.recommend(user, 25, fatigue=False, **options))[:4] == top
    assert ids(rec.recommend(user, 5, pin={top[0]: 1}, **options))[0] == top[0]


def test_one_visit_never_tires_its_own_pages_and_old_visits_wear_off(rec):
    top = ids(rec.recommend("u1", 5))
    show(rec, "u1", top, 9 * DAY, 7 * DAY + 3 * HOUR, 2 * DAY, DAY, DAY + MINUTE, *range(0, 2 * HOUR, 10 * MINUTE))
    assert ids(rec.recommend("u1", 5)) == top
    with Freshrec(rec.settings, fatigue_span="8d") as longer:
        answer = longer.recommend("u1", 200)
        assert ids(answer)[-5:] == top
        assert (scores := [item.score for item in answer.items]) == sorted(scores, reverse=True)
    with Freshrec(rec.settings, fatigue_span="8d", fatigue_visits=0) as never:
        assert ids(never.recommend("u1", 5)) == top


def test_impressions_count_with_lists_a_merge_brings_them_along_and_a_response_ends_it(rec):
    top = ids(rec.recommend("u2", 2, kind="trending"))
    show(rec, "u2", top, DAY)
    rec.ingest(impressions("session:2", top, 3 * DAY, 2 * DAY))
    rec.merge("session:2", "u2")
    assert ids(rec.recommend("u2", 200, kind="trending"))[-2:] == top
    rec.ingest(clicks("u2", top[:1], wall_clock()))
    after = ids(rec.recommend("u2", 200, kind="trending"))
    assert top[0] in after[:5]
    assert after[-1] == top[1]


def test_a_server_reads_it_with_the_user_and_again_only_if_the_past_has_changed(rec, monkeypatch):
    reads, read = [], fatigue.read_showings
    monkeypatch.setattr(fatigue, "read_showings", lambda *query: reads.append(query) or read(*query))
    with serving(rec) as client:
        top = ids(client.get("/shelves/home?user_id=u3&k=3"))
        for _ in range(4):
            client.post("/events", json=impressions("u3", top, 0))
            assert ids(client.get("/shelves/home?user_id=u3&k=3")) == top
        assert len(reads) == 1
        client.post("/events", json=impressions("u3", top, 3 * DAY, 2 * DAY, DAY))
        assert ids(client.get("/recommend/u3?k=200"))[-3:] == top
