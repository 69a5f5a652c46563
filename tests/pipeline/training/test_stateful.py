"""A store that grows from empty through random steps, against a plain model of what may be in each list."""

import random
from collections import defaultdict
from contextlib import suppress

import polars as pl
import pytest

from freshrec import Freshrec
from freshrec.pipeline.errors import NotEnoughDataError
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.settings.units import DAY, HOUR, format_moment
from freshrec.pipeline.training import refresh
from freshrec.pipeline.training.gate import Verdict
from tests.shops import END, TINY, ids

USERS = [f"u{n}" for n in range(12)]
ITEMS = [f"i{n}" for n in range(50)]
STEPS = frozendict(
    ingest=8, backfill=2, refresh=5, refuse=2, set_aside=1, restore=1, rollback=1, exclude=2, include=1, retrain=1,
    prune=1, change_catalogue=2, restart=2,
)  # fmt: skip


class Run:
    def __init__(self, url, seed, monkeypatch):
        self.url, self.rng, self.monkeypatch = url, random.Random(seed), monkeypatch
        self.settings = TINY | {"window": "1d", "dimension": 8, "base_epochs": 1, "queries": 20}
        self.rec, self.now = Freshrec(url, **self.settings), END
        self.events, self.listed, self.hidden, self.muted, self.pruned = [], set(), set(), False, False

    def draw(self, count, start, span):
        times = self.rng.sample(range(start, start + span, 1_000_000), count)
        kinds = self.rng.choices(["view", "dislike", "return"], [8, 1, 1], k=count)
        rows = [(self.rng.choice(USERS), self.rng.choice(ITEMS), *rest) for rest in zip(times, kinds, strict=True)]
        self.events += rows
        return pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "event_type"], orient="row")

    def ingest(self):
        self.rec.ingest(self.draw(self.rng.randrange(1, 25), self.now, DAY // 2).to_dicts())
        self.now += self.rng.choice([DAY // 2, DAY, 9 * DAY])

    def backfill(self):
        if not self.pruned:  # Events from before a pruning are refused.
            self.rec.ingest(self.draw(self.rng.choice([3, 40]), END - 30 * DAY, 29 * DAY))

    def refresh(self):
        self.rec.release()
        with suppress(NotEnoughDataError):
            self.rec.refresh(flush=self.rng.random() < 0.7)

    def refuse(self):
        self.ingest()
        with self.monkeypatch.context() as patch:
            patch.setattr(refresh, "judge", lambda *_: Verdict(False, "forced"))
            self.refresh()

    def set_aside(self):
        self.ingest()
        self.rec.set_aside([task.id for task in flush_windows(self.rec.store, self.rec.settings)])
        self.muted = True

    def restore(self):
        self.rec.restore([task.id for task in self.rec.tasks()])

    def rollback(self):
        if kept := self.rec.versions():
            self.rec.rollback(self.rng.choice(kept).number)

    def exclude(self):
        start, self.muted = self.now - self.rng.randrange(200) * HOUR, True
        if self.rng.random() < 0.5:
            self.rec.exclude(self.rng.choice(USERS))
        else:
            self.rec.exclude(start=format_moment(start), until=format_moment(start + DAY))

    def include(self):
        self.rec.clear_exclusions()

    def retrain(self):
        self.rec.release()
        with suppress(NotEnoughDataError):
            self.rec.retrain()

    def prune(self):
        self.pruned = True
        self.ingest()
        self.restart(keep_events="2d", keep_versions=2)
        self.refresh()
        self.restart()

    def change_catalogue(self):
        changes = [(self.rng.choice(ITEMS), self.rng.random() < 0.6) for _ in range(5)]
        self.rec.items([{"item_id": item, "hidden": hidden} for item, hidden in changes])
        for item, hidden in changes:
            self.listed.add(item)
            (self.hidden.add if hidden else self.hidden.discard)(item)

    def restart(self, **changes):
        self.rec.close()
        self.rec = Freshrec(self.url, **self.settings | changes)

    def check(self):
        last = defaultdict(dict)
        for user, item, _, kind in sorted(self.events, key=lambda event: event[2]):
            last[user][item] = kind
        liked = (self.listed | {item for _, item, _, kind in self.events if kind == "view"}) - self.hidden
        try:
            offered = set(ids(self.rec.recommend("stranger", 1000)))
        except NotEnoughDataError:
            assert self.rec.status().live_version is None
            return
        # An item whose every event is left out of learning is offered to no one, unless the catalogue has it.
        assert offered <= liked if self.muted else offered == liked
        for answer in self.rec.recommend_many(USERS, 1000, exclude_seen=True):
            assert set(ids(answer)) == offered - last[answer.user_id].keys(), answer.user_id
        for answer in self.rec.recommend_many(USERS, 1000, exclude_seen=False):
            rejected = {item for item, kind in last[answer.user_id].items() if kind != "view"}
            assert set(ids(answer)) == offered - rejected, answer.user_id


@pytest.mark.parametrize("seed", range(4))
def test_lists_follow_what_each_user_saw_or_rejected_and_what_is_hidden(store_url, seed, monkeypatch):
    run, done = Run(store_url, seed + 100 * store_url.startswith("postgres"), monkeypatch), []
    try:
        for step in run.rng.choices(list(STEPS), list(STEPS.values()), k=40):
            done.append(step)
            getattr(run, step)()
            run.check()
    except Exception as error:
        error.add_note(f"After {', '.join(done)}")
        raise
    finally:
        run.rec.close()
