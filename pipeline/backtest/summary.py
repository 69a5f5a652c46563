"""Recipes and baselines side by side on the last windows of a log, and what follows from that."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from freshrec.pipeline.backtest.split import Case, Predictions, TimeSplit
from freshrec.pipeline.backtest.verdict import Recalls, choose_winner
from freshrec.pipeline.data.arrays import Array, Ragged, spans
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.evaluation import metrics
from freshrec.pipeline.evaluation.metrics import Interval, mean_interval
from freshrec.pipeline.evaluation.scoring import HORIZONS, Horizon, QuerySet

LEAST_QUERIES = 10
"""A window with fewer queries of a horizon is not scored on it."""


@dataclass(frozen=True)
class Quality:
    """Means over the people of each window, for one horizon, at 20. None where the log cannot tell."""

    recall: float
    hit_rate: float
    ndcg: float
    mrr: float
    coverage: float
    diversity: float | None
    old_category_recall: float | None
    new_category_recall: float | None
    against_best_baseline: Interval
    recall_by_window: list[float | None]
    recall_by_domain: dict[str, float]


@dataclass(frozen=True)
class Contender:
    name: str
    kind: str
    quality: dict[Horizon, Quality]
    training_seconds: float | None = None
    """A window's mean. `refresh_seconds` adds reading it, scoring it and the gate."""
    refresh_seconds: float | None = None
    refused: int = 0
    clicks: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class WindowSummary:
    start: int
    end: int
    events: int
    queries: dict[Horizon, int]
    newcomers: int
    """Users with no earlier event, who are left out."""
    scored: list[Horizon]


@dataclass(frozen=True)
class Backtest:
    window: int
    excludes_seen: bool
    windows: list[WindowSummary]
    contenders: list[Contender]
    best_baseline: dict[Horizon, str]
    winner: str | None
    verdict: str
    goal: tuple[str, ...] = ()
    lacks_goal: bool = False
    """Whether the log has purchases beside other events, and no goal is set."""
    carts: int = 0
    cart_recall: dict[str, Interval] = field(default_factory=dict)
    """By recipe and simple rule, Recall@10 on the other half of those baskets."""


@dataclass(frozen=True)
class _Queries:
    """All scored queries of one horizon, window after window."""

    cases: list[Case]
    targets: Ragged
    users: Array
    ends: Array
    old: Array
    """By target: 1 if the user had met its category before the window, 0 if not, -1 if it has none."""

    @cached_property
    def weights(self) -> Array:
        """By query, so that each person has the same say in a window however many queries they have."""
        keys = np.unique(self.ends, return_inverse=True)[1] << 32 | self.users
        _, person, counts = np.unique(keys, return_inverse=True, return_counts=True)
        weights: Array = 1 / counts[person]
        return weights

    def mean(self, values: Array) -> float | None:
        """Of one value for each query, leaving out NaN."""
        known = ~np.isnan(values)
        return float(np.average(values[known], weights=self.weights[known])) if known.any() else None

    def lists(self, entry: Predictions) -> Array:
        return np.concatenate([entry.lists[key] for key in self.cases])

    def recall(self, entry: Predictions) -> Array:
        return metrics.recall(self.lists(entry), self.targets)


def summarise(split: TimeSplit, entries: list[Predictions]) -> Backtest:
    catalogue = Catalogue(split.catalogue)
    category = catalogue.category[catalogue.entries(split.items.names)]
    scored = [key for key, query_set in split.query_sets.items() if len(query_set.queries) >= LEAST_QUERIES]
    horizons = {h: _gather(split, cases, category) for h in HORIZONS if (cases := [k for k in scored if k[1] == h])}
    baselines = [entry for entry in entries if entry.kind == "baseline"]
    best = {
        h: max(baselines, key=lambda entry: queries.recall(entry) @ queries.weights) for h, queries in horizons.items()
    }
    contenders = [
        Contender(
            entry.name,
            entry.kind,
            {h: _quality(split, queries, entry, best[h], category) for h, queries in horizons.items()},
            entry.per_window("training_seconds"),
            entry.per_window("seconds"),
            sum(version.verdict == "refused" for version in entry.versions),
            entry.clicks,
        )
        for entry in entries
    ]
    windows = [
        WindowSummary(
            window.start,
            end,
            len(window.fresh),
            {h: len(split.query_sets[end, h].queries) for h in HORIZONS},
            split.query_sets[end, "next_window"].newcomers,
            [h for h in HORIZONS if (end, h) in scored],
        )
        for end, window in split.windows.items()
    ]
    recalls = {
        h: Recalls({e.name: one.recall(e) for e in entries}, one.users, one.weights) for h, one in horizons.items()
    }
    names = {h: entry.name for h, entry in best.items()}
    excludes_seen = split.baselines.exclude_seen
    goal, carts = split.signals.settings.goal, sum(len(one.users) for one in split.carts.values())
    winner, verdict = choose_winner(entries, recalls)
    return Backtest(
        split.plan.length,
        excludes_seen,
        windows,
        contenders,
        names,
        winner,
        verdict,
        goal=goal,
        lacks_goal=split.signals.lacks_goal,
        carts=carts,
        cart_recall=_cart_recall(split, entries) if carts >= LEAST_QUERIES else {},
    )


def _cart_recall(split: TimeSplit, entries: list[Predictions]) -> dict[str, Interval]:
    users, found = np.concatenate([one.users for one in split.carts.values()]), {}
    recipes = {entry.name: entry.carts for entry in entries if entry.kind == "recipe"}
    for name, lists in (recipes | split.run_cart_rules()).items():
        none = {end: np.zeros((len(one.users), 1), np.int64) for end, one in split.carts.items()}
        recalls = [metrics.recall((none | lists)[end], one.targets) for end, one in split.carts.items()]
        found[name] = mean_interval(np.concatenate(recalls), users)
    return found


def _gather(split: TimeSplit, cases: list[Case], category: Array) -> _Queries:
    query_sets = [split.query_sets[key] for key in cases]
    lengths = np.concatenate([query_set.targets.lengths for query_set in query_sets])
    targets = Ragged.from_lengths(lengths, np.concatenate([query_set.targets.values for query_set in query_sets]))
    ends = np.repeat([end for end, _ in cases], [len(query_set.queries) for query_set in query_sets])
    old = [met_before(split.query_sets[key], split.windows[key[0]].start, category) for key in cases]
    return _Queries(
        cases, targets, np.concatenate([query_set.queries.user for query_set in query_sets]), ends, np.concatenate(old)
    )


def met_before(query_set: QuerySet, start: int, category: Array) -> Array:
    """For each target, 1 if its user had its category before `start`, 0 if not, and -1 if it has none."""
    timelines, user = query_set.queries.timelines, query_set.queries.user.astype(np.int64)
    earlier = timelines.as_of(np.unique(user), start)
    positions = spans(earlier.stop - earlier.length, earlier.length)
    met = timelines.owner[positions].astype(np.int64) << 32 | category[timelines.item[positions]]
    wanted = category[query_set.targets.values]
    return np.where(wanted > 0, np.isin(user[query_set.targets.owners] << 32 | wanted, met), -1)


def _quality(
    split: TimeSplit, queries: _Queries, entry: Predictions, baseline: Predictions, category: Array
) -> Quality:
    lists, targets, recall = queries.lists(entry), queries.targets, queries.recall(entry)
    known = split.baselines.counts(split.plan.edges[-1], np.inf) > 0

    def mean(values: Array) -> float:
        return queries.mean(values) or 0.0

    def recall_on(which: Array) -> float | None:
        return queries.mean(metrics.recall(lists, targets.where(which)))

    domain = np.zeros(len(category), np.int64)
    domain[split.timelines.item] = split.timelines.events.values["domain"]
    by_domain = {name: recall_on(domain[targets.values] == n) for n, name in enumerate(split.domains.names) if n}
    return Quality(
        recall=mean(recall),
        hit_rate=mean(metrics.hit_rate(lists, targets)),
        ndcg=mean(metrics.ndcg(lists, targets)),
        mrr=mean(metrics.mrr(lists, targets)),
        coverage=int(known[np.unique(lists)].sum()) / int(known.sum()),
        diversity=queries.mean(metrics.diversity(category[lists])),
        old_category_recall=recall_on(queries.old == 1),
        new_category_recall=recall_on(queries.old == 0),
        against_best_baseline=mean_interval(recall - queries.recall(baseline), queries.users, queries.weights),
        recall_by_window=[queries.mean(np.where(queries.ends == end, recall, np.nan)) for end in split.windows],
        recall_by_domain={name: value for name, value in by_domain.items() if value is not None},
    )
