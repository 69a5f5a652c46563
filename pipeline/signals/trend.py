"""Trend: how many people have had each item, at several half-lives, decayed lazily in event time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from freshrec.pipeline.data.arrays import Array, distinct, top, unique
from freshrec.pipeline.data.clock import MAX_STRAYS, RECENT_TIMES, plausible_until, steady_end
from freshrec.pipeline.data.kernels import Doubles1, Floats1, Floats2, Longs1, Longs2, kernel, longs
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.settings.units import MINUTE

HALF_LIVES = 10.0 * MINUTE * 4.0 ** np.arange(9)
"""From ten minutes to fifteen months. Which of them matter on a log is learned, not set."""
POOL = 4096
_GUARDS = np.array([2000, 3], np.float32)  # The crowd and the slack of `shares`.
_STRAYS_KEPT = 2 * MAX_STRAYS


@dataclass(frozen=True)
class Pool:
    """The most trending items among some, best first: where candidates are looked for."""

    items: Array
    log_prior: Array


class Standing(NamedTuple):
    """How some items stand, as of the clock."""

    counts: Array  # [n, H]
    shares: Array  # [n, H]
    prior: Array  # [n]


class Trend:
    def __init__(self, tables: Tables, half_life: int | None) -> None:
        """With a `half_life`, all are scaled so that the nearest is that one, and it alone makes the prior."""
        self.half_lives, self._fixed = HALF_LIVES, None
        if half_life is not None:
            nearest = np.abs(np.log(HALF_LIVES / half_life)).argmin()
            self.half_lives, self._fixed = (
                HALF_LIVES * half_life / HALF_LIVES[nearest],
                np.eye(len(HALF_LIVES))[nearest],
            )
        self._counts = tables.rows("trend.counts", (len(HALF_LIVES),), np.float32)
        self._times = tables.rows("trend.times", (2,), np.int64)  # The first event, and when the counts held.
        self._items, self._whole = tables.vocabulary("items"), tables.whole
        self._whole |= {
            "trend.clock": np.zeros(1, np.int64),
            "trend.recent": np.zeros(0, np.int64),
            "trend.totals": np.zeros(len(HALF_LIVES)),
            "trend.evidence": np.ones(len(HALF_LIVES)),
            "trend.guards": _GUARDS,  # Stored, because the mixture is fitted with them.
            "trend.pool": np.zeros(0, np.int64),
            "trend.pool_prior": np.zeros(0, np.float32),
            "trend.strays": np.zeros((0, 3), np.int64),  # The item, the event's time, and when it was counted.
            "trend.stray_weights": np.zeros((0, len(HALF_LIVES))),
        }

    @property
    def clock(self) -> int:
        return int(self._whole["trend.clock"][0])

    @property
    def pool(self) -> Pool:
        return Pool(self._whole["trend.pool"], self._whole["trend.pool_prior"])

    def known(self, items: Array | None = None) -> Array:
        """Whether anyone has shown interest in each of these items, or in each of all."""
        if items is None:
            everyone: Array = self.first_seen() != 0
            return everyone
        return _known(self._times.data, longs(items).ravel()).reshape(items.shape)

    def first_seen(self) -> Array:
        """By row, the time of the item's first event; 0 for none."""
        return self._times.data[: len(self._items), 0]

    def last_seen(self) -> Array:
        return self._times.data[: len(self._items), 1]

    def fold(self, items: Array, times: Array, weights: Array, until: int | None = None) -> None:
        """Count events, with their weights [n, H] at each half-life.

        The clock moves to `until`, or to the newest event, unless that time is stray. An event that is ahead of the
        clock counts as of the clock, and is moved to its own time once the clock has reached that.
        """
        recent = np.sort(np.concatenate([self._whole["trend.recent"], times]), kind="stable")[-RECENT_TIMES:]
        if not len(recent):
            return
        limit = plausible_until(recent)
        clock = until if until is not None and (limit is None or until <= limit) else steady_end(recent)
        clock = max(clock, self.clock)

        strays, stray_weights = self._whole["trend.strays"], self._whole["trend.stray_weights"]
        reached, ahead = strays[:, 1] <= clock, times > clock
        new = np.column_stack([items[ahead], times[ahead], np.full(ahead.sum(), clock)])
        self._whole |= {
            "trend.totals": self._whole["trend.totals"] * np.exp2((self.clock - clock) / self.half_lives),
            "trend.clock": np.array([clock]),
            "trend.recent": recent,
            "trend.strays": np.vstack([strays[~reached], new])[-_STRAYS_KEPT:],
            "trend.stray_weights": np.vstack([stray_weights[~reached], weights[ahead]])[-_STRAYS_KEPT:],
        }
        (moved, own_times, counted_at), moved_weights = strays[reached].T, stray_weights[reached]
        rows = self._add(
            np.concatenate([items, moved, moved]),
            np.concatenate([times, own_times, counted_at]),
            np.vstack([weights, moved_weights, -moved_weights]),
        )
        # An item can only rise by an event of its own, so the new pool is among the old and the touched.
        self.repool(rows)

    def correct(self, items: Array, times: Array, changes: Array) -> Array:
        """Change the weights [n, H] of events that were counted. Returns the items that have no event left."""
        rows = unique(items)
        before = self.counts(rows)[:, -1]
        self._add(items, times, changes)
        gone = rows[self.counts(rows)[:, -1] <= 1e-5 * before]  # What is left is rounding.
        self._counts.write(gone, 0)
        self._times.write(gone, 0)
        self.drop(gone)
        self.repool(np.arange(len(self._items)))
        return gone

    def drop(self, items: Array) -> None:
        """Forget the strays of items that are no longer known, and take those items out of the pool."""
        kept = ~np.isin(self._whole["trend.strays"][:, 0], items)
        self._whole |= {name: self._whole[name][kept] for name in ("trend.strays", "trend.stray_weights")}
        self.repool(items[:0])

    def _add(self, items: Array, times: Array, weights: Array) -> Array:
        """Add to the counts as of the clock, and return the distinct items."""
        clock = self.clock
        times = np.minimum(times, clock)
        rows, inverse = distinct(items, len(self._items))
        decayed = weights * np.exp2((times - clock)[:, None] / self.half_lives)
        added = np.stack([np.bincount(inverse, column, len(rows)) for column in decayed.T], 1)
        stamps = self._times.data[rows]
        counts = self.counts(rows) + added
        stamps[stamps[:, 0] == 0, 0] = clock
        np.minimum.at(stamps[:, 0], inverse, times)
        stamps[:, 1] = clock
        self._counts.write(rows, counts.clip(0))
        self._times.write(rows, stamps)
        self._whole["trend.totals"] = (self._whole["trend.totals"] + added.sum(0)).clip(0)
        return rows

    def repool(self, touched: Array) -> None:
        items = distinct(np.concatenate([self.pool.items, touched]), len(self._items))[0]
        pool = self.best(items[self.known(items)], POOL)
        self._whole |= {"trend.pool": pool.items, "trend.pool_prior": pool.log_prior}

    def best(self, items: Array, size: int) -> Pool:
        log_prior = self.log_prior(items)
        if len(items) > size:
            # Ties at the edge go to the lower row, whatever the order of `items`.
            kept = log_prior >= log_prior[top(log_prior, size)].min()
            items, log_prior = items[kept], log_prior[kept]
        order = np.lexsort((items, -log_prior))[:size]
        return Pool(items[order].astype(np.int64), log_prior[order])

    def standing(self, items: Array) -> Standing:
        whole = self._whole
        evidence = whole["trend.evidence"] if self._fixed is None else self._fixed
        tables = self._counts.data, self._times.data
        mixture = self.half_lives, whole["trend.totals"], whole["trend.guards"], evidence
        return Standing(*_standing(longs(items), *tables, self.clock, *mixture))

    def counts(self, items: Array) -> Array:
        return self.standing(items).counts

    def shares(self, items: Array) -> Array:
        """[n, H]: each item's share of the people at each half-life."""
        return self.standing(items).shares

    def log_prior(self, items: Array) -> Array:
        """The log chance that the next event is of each item: a fitted mixture of its shares."""
        log_prior: Array = np.log(self.standing(items).prior)
        return log_prior

    def fit(self, shares: Array, weights: Array) -> None:
        """Refit the mixture, by expectation-maximisation, to the shares that items had just before events."""
        seen = shares.sum(1) > 0
        shares, weights = shares[seen].astype(np.float64), weights[seen]
        earlier = self._whole["trend.evidence"] * 0.5 ** (weights.sum() / 500) + 0.01
        evidence = earlier + weights.sum() / len(earlier)
        for _ in range(30):
            evidence = earlier + (weights / (shares @ evidence)) @ shares * evidence
        self._whole |= {"trend.evidence": evidence, "trend.guards": _GUARDS}
        self.repool(np.zeros(0, np.int64))

    def totals(self) -> Array:
        """[H]: the count of all events at each half-life, plus one."""
        totals: Array = (self._whole["trend.totals"] + 1).astype(np.float32)
        return totals

    def ages(self, items: Array) -> Array:
        """[n, 2]: the time since each item's first event, and since its last; 0 for an unknown item."""
        times = self._times.data.take(items, 0)
        ages: Array = (self.clock - times) * (times > 0)
        return ages


@kernel
def _known(times: Longs2, items: Longs1) -> Array:
    known = np.empty(len(items), np.bool_)
    for n in range(len(items)):
        known[n] = times[np.uint64(items[n]), 0] != 0
    return known


@kernel
def _standing(
    items: Longs1,
    stored: Floats2,
    times: Longs2,
    clock: int,
    half_lives: Doubles1,
    totals: Doubles1,
    guards: Floats1,
    evidence: Doubles1,
) -> tuple[Array, Array, Array]:
    """An item's first person counts as one of a crowd, however few were active.

    Otherwise the only user in a quiet spell would decide what is trending. And a share is at most what the count two
    half-lives shorter leaves plausible, so that an old hit which no one wants any more does not live on its past.
    """
    width, one, crowd, slack = len(half_lives), np.float32(1), guards[0], guards[1]
    counts, shares = np.empty((len(items), width), np.float32), np.empty((len(items), width), np.float32)
    prior, factors, all_evidence = np.empty(len(items), np.float32), np.empty((4, width), np.float32), 0.0
    for h in range(width):
        all_evidence += evidence[h]
    rate, of_all, of_crowd, weight = factors[0], factors[1], factors[2], factors[3]
    for h in range(width):
        rate[h], of_all[h], of_crowd[h] = -1 / half_lives[h], 1 / (totals[h] + 1), 1 / max(totals[h] + 1, crowd)
        weight[h] = evidence[h] / all_evidence
    for n in range(len(items)):
        elapsed, total = np.float32(clock - times[items[n], 1]), np.float32(1e-12)
        for h in range(width):
            # The floor keeps counts out of the denormal range, where arithmetic is a hundred times slower.
            count = stored[items[n], h] * np.exp2(max(elapsed * rate[h], np.float32(-60)))
            share = (count - min(count, one)) * of_all[h] + min(count, one) * of_crowd[h]
            if h >= 2:
                share = min(share, slack * (counts[n, h - 2] + one) * of_all[h - 2])
            counts[n, h], shares[n, h] = count, share
            total += share * weight[h]
        prior[n] = total
    return counts, shares, prior
