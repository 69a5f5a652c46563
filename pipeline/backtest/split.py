"""The last windows of a log, their queries, and each contender's lists for them."""

import dataclasses
import shutil
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from msgspec.structs import replace

from freshrec.pipeline.backtest.baselines import Baseline, Baselines
from freshrec.pipeline.backtest.carts import LEAST_ITEMS, simple_cart_lists
from freshrec.pipeline.backtest.log import Log
from freshrec.pipeline.data.arrays import Array, Ragged
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.data.vocabularies import Vocabularies
from freshrec.pipeline.errors import NotEnoughDataError
from freshrec.pipeline.evaluation import clicks
from freshrec.pipeline.evaluation.carts import Carts, rank_carts
from freshrec.pipeline.evaluation.metrics import K, by_person, recall
from freshrec.pipeline.evaluation.scoring import HORIZONS, Horizon, QuerySet, Window, WindowScores, make_query_set
from freshrec.pipeline.models.odds import least_liked
from freshrec.pipeline.progress import track
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.learning import LearningSettings
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.store.catalogue import read_items
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.tasks import ORIGIN
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.training.refresh import Refresher
from freshrec.pipeline.training.replay import plan_replay, replay
from freshrec.pipeline.versions.loaded import LoadedVersion
from freshrec.pipeline.versions.users import TimelineReader

type Case = tuple[int, Horizon]
"""A window's end and a horizon."""


@dataclass(frozen=True)
class Predictions:
    """One contender's [Q, K] lists for every round, in the split's item numbers."""

    name: str
    kind: Literal["recipe", "baseline", "given"]
    lists: dict[Case, Array]
    versions: list[Version] = field(default_factory=list)
    """The version that learned each window."""
    clicks: dict[str, float] = field(default_factory=dict)
    """AUC and accuracy, of a recipe's model or of a baseline that only counts."""
    carts: dict[int, Array] = field(default_factory=dict)
    """By the end of a window, the lists for its carts."""

    def per_window(self, metric: str) -> float | None:
        """A metric's sum over the versions, divided by the windows, so that a retry adds to the cost."""
        windows = len({version.last_task for version in self.versions})
        return sum(version.metrics[metric] for version in self.versions) / windows if windows else None


class TimeSplit:
    """`path` is a closed SQLite store with events and no version. Each recipe replays in a copy of it."""

    def __init__(
        self, path: Path, settings: LearningSettings, length: int | None, last: int, until: int | None
    ) -> None:
        self.path, vocabularies = path, Vocabularies()
        self.items, self.domains = vocabularies.items, vocabularies.domains
        reader = TimelineReader(None, vocabularies, settings, settings.dimension)
        with Store(f"sqlite:///{path}") as store, store.read() as conn:
            self.plan = plan_replay(conn, length, last, until)
            log, self.catalogue = Log(conn, reader, self.plan.edges[0]), read_items(conn)
        self.signals = signals = Signals(Tables(), settings)
        self.recent_since = log.recent_since
        # Which queries are drawn depends on the windows' events, and on whether each user had liked anything before.
        active = log.timelines(self.plan.edges[0]).users
        self._hold(log.timelines(self.plan.edges[0], begun=active), settings.queries)
        asked = {self.timelines.users[user] for one in self.query_sets.values() for user in one.queries.user.tolist()}
        self._hold(log.timelines(log.recent_since, whole=asked, begun=active), settings.queries)
        times = self.timelines.time
        for end in self.plan.edges:
            signals.observe(self.timelines, np.flatnonzero((times < end) & (times >= self._after(end))))
        self.baselines = Baselines(
            self.timelines, len(self.items), signals.excludes_seen, signals.seen_types(None), log
        )
        valued = {end: self.timelines.of_types(one.fresh, signals.valued) for end, one in self.windows.items()}
        carts = {end: Carts.of(self.timelines, one, LEAST_ITEMS, settings.queries // 4) for end, one in valued.items()}
        self.carts = {end: one for end, one in carts.items() if len(one.users)}
        self.click_samples = {
            end: clicks.sample_clicks(one, self.baselines.counts(one.start, np.inf), settings.seed)
            for end, one in self.windows.items()
        }
        ratings = self.timelines.events.values["rating"][times < self.plan.edges[0]]
        self.least_liked = least_liked(ratings, settings.liked_rating)

    def _hold(self, timelines: Timelines, queries: int) -> None:
        """Take these timelines, and draw the windows' queries from them."""
        self.timelines, times = timelines, timelines.time
        self.windows = {
            end: Window(timelines, np.flatnonzero((start <= times) & (times < end)), start, end)
            for start, end in pairwise(self.plan.edges)
        }
        self.query_sets = self.draw_query_sets(queries)

    def draw_query_sets(self, limit: int | None) -> dict[Case, QuerySet]:
        return {
            (end, h): make_query_set(one, h, one.start, limit, self.signals.goal)
            for end, one in self.windows.items()
            for h in HORIZONS
        }

    def run_baselines(self, baselines: dict[str, Baseline]) -> list[Predictions]:
        entries = [Predictions(name, "baseline", {}, clicks=self._counted(one)) for name, one in baselines.items()]
        for (end, horizon), query_set in track(list(self.query_sets.items()), "Baselines"):
            for entry in entries:
                entry.lists[end, horizon] = self.baselines.lists(baselines[entry.name], self.windows[end], query_set)
        return entries

    def run_best_variants(self, families: dict[str, list[Baseline]]) -> list[Predictions]:
        """Each baseline with, for each horizon, the lists of its variant that has the best recall there."""
        variants = {f"{name} {n}": one for name, family in families.items() for n, one in enumerate(family)}
        found, best = iter(self.run_baselines(variants)), []
        for name, family in families.items():
            runs = list(islice(found, len(family)))
            chosen = {h: max(runs, key=partial(self._total_recall, horizon=h)) for h in HORIZONS}
            lists = {key: chosen[key[1]].lists[key] for key in self.query_sets}
            best.append(Predictions(name, "baseline", lists, clicks=chosen["next_event"].clicks))
        return best

    def run_cart_rules(self) -> dict[str, dict[int, Array]]:
        """By rule and by the end of a window, the lists for its carts."""
        timelines, found = self.timelines, defaultdict[str, dict[int, Array]](dict)
        for end, carts in self.carts.items():
            recent = (self.recent_since <= timelines.time) & (timelines.time < self.windows[end].start)
            past = timelines.of_types(np.flatnonzero(timelines.liked & recent), self.signals.valued)
            for name, lists in simple_cart_lists(timelines, past, len(self.items), carts.given).items():
                found[name][end] = lists
        return found

    def _total_recall(self, run: Predictions, horizon: Horizon) -> float:
        scored = ((key, one) for key, one in self.query_sets.items() if key[1] == horizon)
        return sum(by_person(recall(run.lists[key], one.targets), one.queries.user).sum() for key, one in scored)

    def run_recipe(self, name: str, settings: Settings) -> Predictions:
        """Replay through the production refresh, and keep the lists that it scores each window with."""
        answers: dict[Case, Array] = {}
        odds: dict[int, clicks.ClickScores] = {}
        carts: dict[int, Array] = {}
        watching: list[float] = []

        def watch(live: LoadedVersion, scores: WindowScores) -> None:
            began, end = time.perf_counter(), scores.window.end
            scorer, items = live.ranker.scorer, live.vocabularies.items
            if end in self.click_samples and end not in odds and scorer.model is not None:
                sample, rows = self.click_samples[end], items.find(self.items.names)
                odds[end] = clicks.score_clicks(scorer.model, scorer.negatives, scores.window.timelines, sample, rows)
            numbers = self.items.find(items.names)
            if end in self.carts and end not in carts:
                rows, given = items.find(self.items.names), self.carts[end].given
                # Older events are held only of users who come back in the windows, which no list may know yet.
                recent = self.timelines.events.where(self.timelines.time >= self.recent_since)
                recent.values["item"] = rows[recent.values["item"]]
                past = dataclasses.replace(self.timelines, events=recent)
                given = Ragged(given.offsets, rows[given.values])
                with live.signals.tables.as_settled():  # By now they have counted the window.
                    lists = rank_carts(live.ranker, given.where(given.values > 0), past, self.windows[end].start)[0]
                carts[end] = numbers[lists]
            for horizon in HORIZONS:
                # If part of a window is set aside as noise, the rest is scored again.
                if (key := (end, horizon)) in self.query_sets and key not in answers:
                    answers[key] = self._aligned(
                        self.query_sets[key], scores.query_sets[horizon], numbers[scores.lists[horizon]]
                    )
            watching.append(time.perf_counter() - began)

        with tempfile.TemporaryDirectory(prefix="freshrec-") as folder:
            copy = shutil.copy(self.path, folder)
            with Store(f"sqlite:///{copy}") as store:
                refresher = Refresher(store, settings.model_copy(update={"window": self.plan.length}), watch)
                versions = []
                for version in replay(refresher, dataclasses.replace(self.plan, end=None)):
                    # The base was not watched, and watching is no part of what a refresh costs.
                    if watching:
                        seconds = version.metrics["seconds"] - watching.pop()
                        versions.append(replace(version, metrics=version.metrics | {"seconds": seconds}))
        if not answers:
            raise NotEnoughDataError("There is not enough data before the last windows. Give a shorter --window.")
        lists = {
            key: answers.get(key, np.zeros((len(query_set.queries), K), np.int64))
            for key, query_set in self.query_sets.items()
        }
        return Predictions(name, "recipe", lists, versions, self.click_metrics(odds), carts)

    def click_metrics(self, answers: dict[int, clicks.ClickScores]) -> dict[str, float]:
        """AUC and accuracy of these scores, which are given by the end of their window."""
        return clicks.click_metrics(
            [self.click_samples[end] for end in answers], list(answers.values()), self.least_liked
        )

    def take_lists(self, name: str, lists: pl.DataFrame) -> Predictions:
        """Lists from elsewhere: user_id, item_id, best first, and the `timestamp` at which each was made."""
        known = lists["item_id"].unique()
        numbers = pl.col("item_id").replace_strict(known, self.items.find(known.to_list()), return_dtype=pl.Int64)
        made = lists.group_by("user_id", "timestamp", maintain_order=True).agg(
            items=numbers.unique(maintain_order=True)
        )
        made = made.sort("timestamp")
        answers = {}
        for key, query_set in self.query_sets.items():
            asked = _keys(query_set).with_row_index().sort("timestamp")
            found = asked.join_asof(made, on="timestamp", by="user_id", check_sortedness=False).sort("index")
            places = (pl.col("items").list.get(n, null_on_oob=True).alias(str(n)) for n in range(K))
            answers[key] = found.select(places).fill_null(0).to_numpy().reshape(-1, K)
        return Predictions(name, "given", answers)

    def _counted(self, baseline: Baseline) -> dict[str, float]:
        if baseline.scorer:
            return {}
        counts = {end: self.baselines.counts(one.start, baseline.half_life) for end, one in self.windows.items()}
        return self.click_metrics(
            {end: clicks.ClickScores.by_item(sample, counts[end]) for end, sample in self.click_samples.items()}
        )

    def _after(self, end: int) -> int:
        return ORIGIN.end if end == self.plan.edges[0] else end - self.plan.length

    @staticmethod
    def _aligned(wanted: QuerySet, scored: QuerySet, lists: Array) -> Array:
        """The queries are the same unless a task was set aside, which leaves a user with no list."""
        rows = _keys(wanted).join(
            _keys(scored).with_row_index(offset=1), ["user_id", "timestamp"], "left", maintain_order="left"
        )
        aligned: Array = np.vstack([np.zeros((1, K), np.int64), lists])[rows["index"].fill_null(0).to_numpy()]
        return aligned


def _keys(query_set: QuerySet) -> pl.DataFrame:
    users = [query_set.queries.timelines.users[user] for user in query_set.queries.user]
    return pl.DataFrame(
        {"user_id": users, "timestamp": query_set.moments}, {"user_id": pl.String, "timestamp": pl.Int64}
    )
