"""What a recommender has to beat. These count from the raw log, and share no state with any version."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from freshrec.pipeline.backtest.log import Log, time_decay
from freshrec.pipeline.data.arrays import Array, distinct, rank_in_run, spans, top
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries, Timelines, text_codes
from freshrec.pipeline.evaluation.metrics import K
from freshrec.pipeline.evaluation.scoring import QuerySet, Window
from freshrec.pipeline.retrieval.eligibility import had
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.signals.trend import HALF_LIVES
from freshrec.pipeline.store.tasks import ORIGIN

_QUERIES_AT_ONCE = 128
_KNN_HISTORY = 50
_KNN_PAIRS = 600_000_000
_CARTS = text_codes(["cart", "basket", "addtocart", "add_to_cart", "add to cart", "add_to_basket", "product added"])

type Scorer = Callable[[Queries, int], sparse.csr_array | None]
"""Personal scores for queries as of a moment. Items without one follow in the order of their count."""


@dataclass(frozen=True)
class Baseline:
    half_life: float
    """Of the counts, in microseconds."""
    scorer: Scorer | None = None
    lists_seen: bool = False
    """Whether it lists seen items even where the others leave them out."""


class Baselines:
    def __init__(
        self,
        timelines: Timelines,
        items: int,
        exclude_seen: bool,
        seen_types: Array | None = None,
        log: Log | None = None,
    ) -> None:
        """Only events of `seen_types` make an item seen. None takes all.

        With a `log`, its older events are counted from there, and similarities come from its recent ones alone.
        """
        self.seen_types, self._log, self._since = seen_types, log, log.recent_since if log else ORIGIN.end
        self.timelines, self.items, self.exclude_seen = timelines, items, exclude_seen
        liked = np.flatnonzero((timelines.weight > 0) & (timelines.time >= self._since))
        self._by_time = liked[np.argsort(timelines.time[liked], kind="stable")]
        self._liked_until = np.cumsum(timelines.weight > 0)
        self._times = timelines.time[self._by_time]
        self._counts: dict[float, tuple[int, Array]] = {}
        self._cosines: tuple[int, sparse.csr_array] | None = None

    def standard(self, length: int) -> dict[str, Baseline]:
        """The built-in baselines, for windows of this length."""
        own = {"own history": Baseline(length / 2, partial(self.own, 16 * length))}
        if self.seen_types is not None:
            own["newest own"] = Baseline(length / 2, partial(self.newest, carts_first=False), lists_seen=True)
            own["carted first"] = Baseline(length / 2, partial(self.newest, carts_first=True))
        elif self.exclude_seen:
            own = {}
        return {
            "popular": Baseline(np.inf),
            "trending": Baseline(length / 2),
            **own,
            "item kNN": Baseline(length / 2, self.neighbours),
            "item kNN x trend": Baseline(length / 2, partial(self.trending_neighbours, length / 2)),
        }

    def families(self, length: int) -> dict[str, list[Baseline]]:
        """The built-in baselines, each with the variants of which the best is reported."""
        families = {name: [baseline] for name, baseline in self.standard(length).items()}
        families["trending"] += [Baseline(half_life) for half_life in HALF_LIVES]
        families["item kNN"] += [Baseline(length / 2, partial(self.neighbours, decay=one)) for one in (0.3, 0.98)]
        for half_life in (length / 16, 4 * length):
            families["item kNN x trend"].append(Baseline(half_life, partial(self.trending_neighbours, half_life)))
        if "own history" in families:
            families["own history"] += [Baseline(length / 2, partial(self.own, n * length)) for n in (1 / 8, 2, 128)]
        return families

    def lists(self, baseline: Baseline, window: Window, query_set: QuerySet) -> Array:
        """[Q, K]. Counts are as of the last twelfth of the window, and similarities as of its start."""
        self._start, edges = window.start, window.edges
        lists = np.zeros((len(query_set.queries), K), np.int64)
        slices = np.searchsorted(edges, query_set.moments, side="right") - 1
        for number in np.unique(slices):
            moment, places = int(edges[number]), np.flatnonzero(slices == number)
            counts = self.counts(moment, baseline.half_life)
            ranking = np.argsort(-counts, kind="stable")[: (counts > 0).sum()]
            for part in np.array_split(places, -(-len(places) // _QUERIES_AT_ONCE)):
                queries = query_set.queries[part]
                scores = baseline.scorer(queries, moment) if baseline.scorer else None
                lists[part] = self._best(scores, ranking, queries, self.exclude_seen and not baseline.lists_seen)
        return lists

    def counts(self, moment: int, half_life: float) -> Array:
        since, counts = self._counts.get(half_life, (moment + 1, np.zeros(0)))
        if since > moment:
            since, counts = self._since, self._log.older_counts(half_life) if self._log else np.zeros(self.items)
        first, last = np.searchsorted(self._times, [since, moment])
        positions = self._by_time[first:last]
        weights = self.timelines.weight[positions] * time_decay(self._times[first:last] - moment, half_life)
        decayed: Array = counts * 2 ** min(0, (since - moment) / half_life)
        decayed += np.bincount(self.timelines.item[positions], weights, self.items)
        self._counts[half_life] = moment, decayed
        return decayed

    def own(self, half_life: float, queries: Queries, moment: int) -> sparse.csr_array:
        row, positions = self._history(queries, KEPT_ITEMS)
        decay = time_decay(self.timelines.time[positions] - queries.now[row], half_life)
        return self._matrix(self.timelines.weight[positions] * decay, row, positions, len(queries))

    def newest(self, queries: Queries, moment: int, *, carts_first: bool) -> sparse.csr_array:
        """The user's own items, newest first. Or with the last day's carted ones in front, and without those had."""
        row, positions = self._history(queries, KEPT_ITEMS)
        events = self.timelines.events.values[positions]
        scores = (events["weight"] > 0) / (queries.stop[row] - positions)
        if carts_first:
            scores += np.isin(events["type"], _CARTS) & (queries.now[row] - events["time"] < DAY)
            scores[had(events, self.seen_types)] = np.inf
        keys, pair = np.unique(row << 32 | events["item"], return_inverse=True)
        np.maximum.at(best := np.zeros(len(keys)), pair, scores)
        best[np.isinf(best)] = 0
        return sparse.csr_array((best, (keys >> 32, keys & 0xFFFFFFFF)), shape=(len(queries), self.items))

    def neighbours(self, queries: Queries, moment: int, decay: float = 0.8) -> sparse.csr_array:
        row, positions = self._history(queries, _KNN_HISTORY)
        age = self._liked_until[queries.stop[row] - 1] - self._liked_until[positions]
        weights = decay**age * (self.timelines.weight[positions] > 0)
        return self._matrix(weights.astype(np.float32), row, positions, len(queries)) @ self._cosine()

    def trending_neighbours(self, half_life: float, queries: Queries, moment: int) -> sparse.csr_array:
        scores = self.neighbours(queries, moment)
        scores.data = scores.data * np.sqrt(self.counts(moment, half_life))[scores.indices]
        return scores

    def _cosine(self) -> sparse.csr_array:
        if self._cosines is None or self._cosines[0] != self._start:
            # Each user's newest events alone. On the benchmark logs, older ones make the baseline no better.
            positions = np.sort(self._by_time[: np.searchsorted(self._times, self._start)])[::-1]
            positions = self._affordable(positions[rank_in_run(self.timelines.owner[positions]) < _KNN_HISTORY])
            ones = np.ones(len(positions), np.float32)
            pairs = self._matrix(ones, self.timelines.owner[positions], positions, len(self.timelines.users))
            pairs.data[:] = 1
            pairs.data /= np.sqrt(np.bincount(pairs.indices), dtype=np.float32)[pairs.indices]
            self._cosines = self._start, pairs.T.tocsr() @ pairs
        return self._cosines[1]

    def _affordable(self, positions: Array) -> Array:
        """The newest events whose pairs fit in memory, which is all of them up to several million."""
        positions = positions[np.argsort(self.timelines.time[positions], kind="stable")]
        while np.square(np.bincount(self.timelines.owner[positions]), dtype=float).sum() > _KNN_PAIRS:
            positions = positions[len(positions) // 5 :]
        return positions

    def _history(self, queries: Queries, limit: int) -> tuple[Array, Array]:
        lengths = np.minimum(queries.length, limit)
        return np.repeat(np.arange(len(queries)), lengths), spans(queries.stop - lengths, lengths)

    def _matrix(self, values: Array, row: Array, positions: Array, rows: int) -> sparse.csr_array:
        return sparse.csr_array((values, (row, self.timelines.item[positions])), shape=(rows, self.items))

    def _best(self, scores: sparse.csr_array | None, ranking: Array, queries: Queries, exclude_seen: bool) -> Array:
        row, positions = self._history(queries, KEPT_ITEMS if exclude_seen else 0)
        if self.seen_types is not None:
            is_seen = had(self.timelines.events.values[positions], self.seen_types)
            row, positions = row[is_seen], positions[is_seen]
        entries = (sparse.csr_array((len(queries), self.items)) if scores is None else scores).tocoo()
        ranking = ranking[: K + int(queries.length.max())]
        groups = [ranking, entries.col, self.timelines.item[positions]]
        columns, column = distinct(np.concatenate(groups), self.items)
        ranked, scored, seen = np.split(column, np.cumsum([len(groups[0]), len(groups[1])]))
        dense = np.full((len(queries), len(columns)), -np.inf)
        dense[:, ranked] = -np.arange(len(ranked))
        positive = entries.data > 0
        dense[entries.row[positive], scored[positive]] = entries.data[positive]
        dense[row, seen] = -np.inf
        best = top(dense, K)
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(dense, best, 1), kind="stable"), 1)
        lists = columns[best] * np.isfinite(np.take_along_axis(dense, best, 1))
        return np.pad(lists, ((0, 0), (0, K - lists.shape[1])))
