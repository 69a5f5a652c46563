from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
import torch

from freshrec import Freshrec, Shop, simulate
from freshrec.pipeline.models.base import Interests
from freshrec.pipeline.settings.units import DAY, SECOND
from freshrec.pipeline.store.memories import read_memories
from freshrec.pipeline.updates import base, imsr
from freshrec.pipeline.updates.examples import Examples
from tests.shops import ids, learn_shop, shop

START = Shop().start
PLANTED = START + 28 * DAY
SHOP = Shop(users=300, items=1500, events=30_000, days=35, new_interest_at=PLANTED)


@pytest.fixture(scope="module", params=["transformer", "comirec-sa", "comirec-dr"])
def planted(request, tmp_path_factory):
    """A store that has learned the week in which some users gained an interest, and who was detected in it."""
    made, detected, detect = simulate(SHOP), set(), imsr.Imsr.detect

    def spy(self, data):
        users = detect(self, data)
        if data.end > PLANTED:
            detected.update(data.timelines.users[user] for user in users)
        return users

    url = f"sqlite:///{tmp_path_factory.mktemp('imsr')}/store.db"
    with pytest.MonkeyPatch.context() as patch, Freshrec(url, model=request.param, dimension=32, queries=300) as rec:
        patch.setattr(imsr.Imsr, "detect", spy)
        patch.setattr(base, "_USERS_AT_ONCE", 64)
        rec.replay(made.events, window="7d", last=1, until=datetime.fromtimestamp(SHOP.end // SECOND, UTC))
        week = made.events.filter(pl.col("timestamp") >= PLANTED)
        gained = dict(made.interests.filter(since=PLANTED).select("user_id", "category").rows())
        # A user can only be judged if they were there before, and did enough in that week.
        known = set(made.events.filter(pl.col("timestamp") < PLANTED - 7 * DAY)["user_id"])
        active = set(week["user_id"].value_counts().filter(pl.col("count") >= 10)["user_id"]) & known
        category = dict(made.items.select("item_id", pl.col("categories").list.first()).rows())
        yield rec, made, {user: gained.get(user) for user in sorted(active)}, detected, category


def test_the_detector_fires_for_most_who_gained_an_interest_and_few_others(planted):
    _, _, active, detected, _ = planted
    gainers, others = (
        [user in detected for user, new in active.items() if bool(new) == kind] for kind in (True, False)
    )
    assert min(len(gainers), len(others)) > 40
    assert np.mean(gainers) > 0.6
    assert np.mean(others) < 0.15


def test_the_new_vector_survives_trimming_and_old_interests_are_still_recommended(planted):
    rec, made, active, detected, category = planted
    survives, found, keeps_old, shows_old = [], [], [], []
    for user in (user for user, new in active.items() if new and user in detected):
        added = [one for one in rec.interests(user) if one.new and (one.since or 0) >= PLANTED]
        survives.append(bool(added))
        found.append(any(category[item.item_id] == active[user] for one in added for item in one.items))
        old = set(made.interests.filter(pl.col("since") < PLANTED, user_id=user)["category"])
        shows_old.append(any(category[one.items[0].item_id] in old for one in rec.interests(user)))
        keeps_old.append(any(category[item] in old for item in ids(rec.recommend(user))))
    assert np.mean(survives) > 0.9
    assert np.mean(found) > 0.6
    assert np.mean(keeps_old) > 0.6  # A list made just after a session leans to that session's category.
    assert np.mean(shows_old) > 0.9


def test_every_active_users_memory_is_saved_whichever_batch_they_were_in(planted):
    rec, made, *_ = planted
    users = made.events.filter(pl.col("timestamp") >= PLANTED)["user_id"].unique().to_list()
    with rec.store.read() as conn:
        rows = read_memories(conn, rec.versions()[-1], users)
    assert len(rows) == len(users) > 3 * 64
    assert {version for version, _, _ in rows.values()} == {rec.status().live_version}
    fewest = 1 if rec.settings.model == "transformer" else 4  # It keeps only interests that differ.
    assert min(len(interests) for _, _, interests in rows.values()) == fewest * (8 + 2 * 32)


def test_no_example_sees_a_memory_made_from_its_own_time_or_later(sqlite_url, monkeypatch):
    """Late events and exemplars are older than what the memory has read, so they go without."""
    seen, batch = [], Examples.batch

    def spy(self, queries, *arguments):
        made = batch(self, queries, *arguments)
        seen.extend(zip(queries.now, (made.histories.memory.mask & ~made.histories.new).any(1).tolist(), strict=True))
        return made

    with learn_shop(sqlite_url, model="comirec-sa") as rec:
        user, first, last = (
            shop().events.group_by("user_id").agg(a=pl.min("timestamp"), b=pl.max("timestamp")).sort("a").row(0)
        )
        times = [first + n for n in range(1, 9)] + [last + 30 * DAY + n for n in range(8)]
        rec.ingest([{"user_id": user, "item_id": f"i{n + 1}", "timestamp": time} for n, time in enumerate(times)])
        monkeypatch.setattr(Examples, "batch", spy)
        rec.refresh(flush=True)
    assert {(time > last, remembers) for time, remembers in seen} == {(False, False), (True, True)}


def test_projection_removes_exactly_what_the_old_vectors_span():
    torch.manual_seed(0)
    vectors, basis = torch.randn(5, 3, 8), torch.randn(5, 4, 8)
    basis[:, 3] = 0
    for user, rest in enumerate(imsr.orthogonal_part(vectors, basis)):
        m = basis[user, :3].T
        assert torch.allclose(rest, vectors[user] - vectors[user] @ m @ torch.linalg.pinv(m), atol=5e-3)


def test_a_claim_is_zero_for_an_item_that_no_interest_is_near_and_ignores_padding():
    vectors = torch.eye(4)[None, [0, 0, 1]].repeat(3, 1, 1)
    memory = Interests(vectors, torch.tensor([[True, True, False]] * 3))
    claims = imsr.claim(memory, torch.eye(4)[[0, 1, 2]])
    s = torch.tensor([5.0, 5, 0, 0])
    assert claims.tolist() == pytest.approx([float(s.logsumexp(0) - s.mean()) - np.log(4), 0, 0], abs=1e-5)
