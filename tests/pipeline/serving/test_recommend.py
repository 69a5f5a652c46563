import random

import pytest

from freshrec import Freshrec, FreshrecError, NotEnoughDataError, NotFoundError
from freshrec.pipeline.retrieval import related
from freshrec.pipeline.settings.units import DAY, wall_clock
from tests.shops import END, TINY, clicks, ids, in_category, learn_shop, shop, shop_store

CATEGORIES, DOMAINS = ["red", "green", "blue", "rare"], ["gear", "books"]


class World:
    """A store with every kind of item and user, and what is eligible in it, worked out the slow way."""

    def __init__(self, rec):
        self.rec, rng, now = rec, random.Random(0), wall_clock()
        events = shop().events.select("user_id", "item_id", "domain").rows()
        old = sorted({item for _, item, _ in events})
        newer = [
            *clicks("newcomer", ["fresh-1", "fresh-2", old[0]], domain="gear"),
            *clicks("glutton", [*old, "fresh-1", "fresh-2"]),
            *clicks("nearly", old[3:]),
        ]
        dislikes = clicks("critic", ["disliked", old[1]], event_type="dislike")
        rec.ingest(newer + dislikes)
        events += [(event["user_id"], event["item_id"], event.get("domain")) for event in newer]
        self.known = {item for _, item, _ in events}
        self.in_events = {(item, domain) for _, item, domain in events}
        self.seen = {(user, item) for user, item, _ in events} | {("critic", "disliked"), ("critic", old[1])}
        self.disliked = {"disliked", old[1]}
        self.listed = {
            item: {
                "item_id": item,
                "categories": rng.choices(CATEGORIES, [5, 5, 5, 1], k=rng.randrange(3)),
                "domain": rng.choice([None, None, *DOMAINS]),
                "hidden": rng.random() < 0.1,
                "available_from": rng.choice([None] * 8 + [now - DAY, now + DAY]),
                "available_until": rng.choice([None] * 8 + [now - DAY, now + DAY]),
            }
            for item in [*shop().items["item_id"], "disliked", "fresh-1", *(f"shelf-{n}" for n in range(12))]
        }
        rec.items(list(self.listed.values()))
        self.all, self.now = sorted({*self.known, *self.listed, "nowhere"}), now
        self.users = ["u1", "u2", "u3", "newcomer", "glutton", "nearly", "critic", "stranger"]

    def passes(self, item, options):
        row = self.listed.get(item, {})
        if row.get("hidden") or item in options["exclude"]:
            return False
        if not (row.get("available_from") or 0) <= self.now < (row.get("available_until") or 2**62):
            return False
        if options["category"] and not set(options["category"]) & set(row.get("categories", [])):
            return False
        domain = options["domain"]
        return not domain or (row["domain"] == domain if row.get("domain") else (item, domain) in self.in_events)

    def draw(self, rng):
        return {
            "category": rng.sample([*CATEGORIES, "none"], rng.choice([0, 0, 1, 2])),
            "domain": rng.choice([None, None, None, *DOMAINS, "none"]),
            "exclude": rng.sample(self.all, rng.choice([0, 0, 3, 60, len(self.all) - 2])),
        }


@pytest.fixture(scope="module", params=["blend", "model", "signals", "untrained"])
def world(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    if request.param == "blend":
        rec = shop_store(folder)
    elif request.param == "untrained":
        rec = Freshrec(f"sqlite:///{folder}/shop.db", **TINY)
        rec.ingest(shop().events)
    else:
        rec = learn_shop(f"sqlite:///{folder}/shop.db", ranker=request.param, base_epochs=1)
    with rec:
        yield World(rec)


def check(listed, eligible, k, context):
    assert len(listed) == len(set(listed)) == min(k, len(eligible)), context
    assert set(listed) <= eligible, context


@pytest.mark.parametrize("pool", [4096, 16], ids=["all in the pool", "most beyond the pool"])
def test_k_distinct_items_come_back_whenever_k_are_eligible(world, pool, monkeypatch):
    for module in ("signals.trend", "serving.filters"):
        monkeypatch.setattr(f"freshrec.pipeline.{module}.POOL", pool)
    monkeypatch.setattr(related, "_LARGE", pool)
    rng, rec = random.Random(pool), Freshrec(world.rec.settings)
    for _ in range(60):
        k, filters = rng.choice([1, 2, 7, 20, 60, 300]), world.draw(rng)
        options = filters | {
            "exclude_seen": rng.random() < 0.6,
            "diversity": rng.choice([0, 0, 0.4, 1]),
            "untouched": rng.choice([0, 0, 1, k]),
            "among": rng.choice([None, None, rng.sample(world.all, rng.choice([0, 1, 30, 100]))]),
            "explain": rng.random() < 0.5,
        }
        pot = world.known | world.listed.keys()
        pot = {item for item in (pot if options["among"] is None else options["among"]) if world.passes(item, filters)}

        for answer in rec.recommend_many(world.users, k, **options):
            seen = {item for item in pot if options["exclude_seen"] and (answer.user_id, item) in world.seen}
            seen |= world.disliked if answer.user_id == "critic" else set()
            check(ids(answer), pot - seen, k, (answer.user_id, k, options))
            assert all((item.reason is not None) == options["explain"] for item in answer.items)
            scores = [item.score for item in answer.items]
            assert options["diversity"] or scores == sorted(scores, reverse=True)

        visited = rng.sample(sorted(world.known), rng.choice([0, 1, 5, len(world.known)]))
        answer = rec.recommend_session(visited, k, **options)
        check(ids(answer), pot - set(visited if options["exclude_seen"] else ()), k, ("session", k, options))

        item = rng.choice(sorted(world.known))
        alike = rec.similar(item, k, **options)
        check([one.item_id for one in alike], pot - {item}, k, (item, k, options))
        assert all((one.reason is not None) == options["explain"] for one in alike)
    rec.close()


def test_a_user_who_has_seen_everything_harms_no_one_elses_list(world):
    glutton, nearly, other = world.rec.recommend_many(["glutton", "nearly", "u1"], exclude_seen=True)
    assert (set(ids(glutton)) & world.known, len(other.items)) == (set(), 20)
    assert 0 < len(set(ids(nearly)) & world.known) <= 5
    assert ids(other) == ids(world.rec.recommend("u1", exclude_seen=True))


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path) as opened:
        yield opened


def test_a_new_user_and_a_new_item_count_from_their_first_event(rec):
    camping = in_category("Camping")
    assert rec.recommend("ada").source == "trending"
    rec.ingest(clicks("ada", camping[:2]) + clicks("bob", [camping[0], "novelty", camping[1]]))
    answer = rec.recommend("ada", 100)
    assert (answer.source, answer.version) == ("personal", 4)
    assert "novelty" in ids(answer)
    assert set(ids(answer)[:10]) & set(camping[2:])


def test_diversity_trades_score_for_categories(rec):
    category = dict(shop().items.select("item_id", shop().items["categories"].list.first()).rows())
    plain, mixed = (ids(rec.recommend("u1", 10, diversity=weight)) for weight in (0, 1))
    assert len({category[item] for item in plain}) < len({category[item] for item in mixed}) == 10


def test_untouched_items_take_the_last_places_and_all_get_a_turn(rec):
    rec.items([{"item_id": f"shelf-{n}"} for n in range(5)])
    unsold = {*shop().items["item_id"], *(f"shelf-{n}" for n in range(5))} - {*shop().events["item_id"]}
    lists = [ids(one) for one in rec.recommend_many([f"u{n}" for n in range(1, 100)], 5, untouched=1)]
    assert {items[-1] for items in lists} == unsold
    assert lists[0][:4] == ids(rec.recommend("u1", 4))


def test_similar_items_share_a_theme_and_unknown_ids_are_named(rec):
    camping = in_category("Camping")
    assert rec.similar(camping[0], 1)[0].item_id in {*camping, *in_category("Wilderness")}
    with pytest.raises(NotFoundError, match="nowhere"):
        rec.similar("nowhere")
    with pytest.raises(NotFoundError, match="stranger"):
        rec.interests("stranger")


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 1001}, {"diversity": 2}, {"k": 2, "untouched": 3}])
def test_options_out_of_range_are_refused(rec, options):
    with pytest.raises(FreshrecError, match="must be from"):
        rec.recommend("u1", **options)


def test_an_empty_store_says_so_and_one_with_no_liked_item_gives_empty_lists(sqlite_url):
    with Freshrec(sqlite_url, **TINY) as rec:
        with pytest.raises(NotEnoughDataError, match="replay"):
            rec.recommend("ada")
        rec.ingest(clicks("ada", list("abcdef"), END, event_type="dislike"))
        assert [ids(one) for one in rec.recommend_many(["ada", "bob"], explain=True, diversity=1)] == [[], []]


def test_a_string_is_one_id_and_a_mistaken_argument_is_named(tmp_path):
    with shop_store(tmp_path) as rec:
        assert list(rec.recommend_many("u12")) == [rec.recommend("u12")]
        assert rec.recommend_session("i42") == rec.recommend_session(["i42"])
        for call, message in (
            (lambda: rec.recommend("u1", categry="x"), "no option 'categry'.*category"),
            (lambda: rec.recommend("u1", k="five"), "k must be from 1 to 1000, not 'five'"),
            (lambda: rec.replay(last=-1), "last must be"),
        ):
            with pytest.raises(FreshrecError, match=message):
                call()
