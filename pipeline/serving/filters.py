"""A request's filters as a mask over item rows. Masks are cached, so a filter costs little for each request."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.data.catalogue import Catalogue, cached
from freshrec.pipeline.data.conditions import Condition
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.request import Options, Request
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.signals.trend import POOL, Pool

_PROMOTED = 512

type _Boosts = tuple[tuple[Condition, float], ...]


class _Rule(NamedTuple):
    """What an item must meet. Two moments between which no item comes or goes have the same `period`."""

    categories: tuple[str, ...]
    domain: str | None
    period: int
    conditions: tuple[Condition, ...]


class ItemFilters:
    """The catalogue, lined up with a version's item rows. Call `touch` for every row that changes."""

    def __init__(self, signals: Signals, catalogue: Catalogue) -> None:
        self._signals, self.catalogue = signals, catalogue
        self._entries = catalogue.line_up(signals.items)
        self._masks: dict[_Rule, Array] = {}
        self._pools: dict[_Rule, Pool] = {}
        self._untouched: dict[_Rule, pl.Series] = {}
        self._boosts: dict[_Boosts, Array] = {}

    @property
    def entries(self) -> Array:
        """Each item row's entry in the catalogue."""
        return self._entries[: len(self._signals.items)]

    def narrow(self, search: Search, options: Request, moment: int) -> Search:
        """The search with only the items that the options and the catalogue allow at this moment."""
        signals, rule = self._signals, self._rule(options, moment)
        exclude_seen = search.eligibility.exclude_seen if options.exclude_seen is None else options.exclude_seen
        eligibility = Eligibility(
            signals,
            exclude_seen,
            self._allowed(rule, options.exclude),
            moment,
            signals.seen_types(options.exclude_seen),
        )
        if boosts := tuple((self._condition(text, options), factor) for text, factor in options.boost):
            search = replace(
                search, boost=cached(self._boosts, boosts, partial(self._log_factors, boosts, self._entries))
            )
        if options.among is not None:
            rows = np.unique(signals.items.find(options.among))
            rows, listed = rows[eligibility.for_anyone(rows)], np.zeros(len(signals.items), bool)
            listed[rows] = True
            pool = signals.trend.best(rows, len(rows))
            search = replace(search, eligibility=replace(eligibility, allowed=listed), only_pool=True)
            return replace(search, pool=search.boosted(pool))
        pool = search.pool
        if eligibility.allowed is not None:
            kept = eligibility.for_anyone(pool.items)
            pool = Pool(pool.items[kept], pool.log_prior[kept])
            if len(search.pool.items) == POOL and len(pool.items) < POOL // 8:
                pool = cached(self._pools, rule, lambda: self._own_pool(rule))
        return replace(search, pool=search.boosted(self._with_boosted(pool, boosts, rule)), eligibility=eligibility)

    def untouched(self, options: Request, moment: int) -> pl.Series:
        """The allowed items that no one has liked: of the caller's own items, or else of the catalogue."""
        rule = self._rule(options, moment)
        if options.among is None:
            names = cached(self._untouched, rule, lambda: self._untouched_in_catalogue(rule))
        else:
            given = list(dict.fromkeys(options.among))
            rows = self._signals.items.find(given)
            passes = self._passes(rule, rows, self.catalogue.entries(given))
            names = pl.Series(given, dtype=pl.String).filter(passes & ~self._signals.trend.known(rows))
        return names.filter(~names.is_in(options.exclude)) if options.exclude else names

    def unmatched(self, options: Options) -> dict[str, list[str]] | None:
        """By option, the values that no item has, either in the catalogue or in its events. None if there are none."""
        catalogue, signals, domain = self.catalogue, self._signals, options.domain
        found = {"category": [name for name in options.category if not catalogue.in_category(name).any()]}
        if domain is not None and not signals.domain_names.find([domain])[0] and not catalogue.in_domain(domain).any():
            found["domain"] = [domain]
        for name, ids in (
            ("items", options.items),
            ("exclude", options.exclude),
            ("among", options.among),
            ("pin", list(dict(options.pin))),
        ):
            if ids:
                found[name] = list(compress(ids, (signals.items.find(ids) == 0) & (catalogue.entries(ids) == 0)))
        return {name: values for name, values in found.items() if values} or None

    def touch(self, rows: Array) -> None:
        """Update the masks for rows that may have another name, domain or trend."""
        names = self._signals.items.names
        if (missing := len(names) - len(self._entries)) > 0:
            spare = (0, missing + len(names) // 8)
            self._entries = np.pad(self._entries, spare)
            self._masks = {rule: np.pad(mask, spare) for rule, mask in self._masks.items()}
            self._boosts = {}
        rows = rows[rows < len(names)]
        self._entries[rows] = self.catalogue.entries([names[row] for row in rows.tolist()])
        # A condition that the catalogue has dropped from its cache would be matched against every item again.
        cheap = self.catalogue.has_cached
        self._masks = {rule: mask for rule, mask in self._masks.items() if all(map(cheap, rule.conditions))}
        self._boosts = {key: logs for key, logs in self._boosts.items() if all(cheap(one) for one, _ in key)}
        for rule, mask in self._masks.items():
            mask[rows] = self._passes(rule, rows, self._entries[rows])
        for boosts, logs in self._boosts.items():
            logs[rows] = self._log_factors(boosts, self._entries[rows])
        self._pools, self._untouched = {}, {}

    def set_catalogue(self, catalogue: Catalogue, changed: Sequence[str]) -> None:
        self.catalogue, self._masks, self._boosts = catalogue, {}, {}
        self.touch(self._signals.items.find(changed))

    def drop_domain_masks(self) -> None:
        """Call this when a new version may have changed the domains of any item's events."""
        self._masks = {rule: mask for rule, mask in self._masks.items() if rule.domain is None}

    def _rule(self, options: Request, moment: int) -> _Rule:
        conditions = (self._condition(options.where, options),) if options.where else ()
        return _Rule(options.category, options.domain, self.catalogue.period(moment), conditions)

    def _condition(self, text: str, request: Request) -> Condition:
        return self.catalogue.condition(text, frozendict(request.params), next(iter(request.items), None))

    def _with_boosted(self, pool: Pool, boosts: _Boosts, rule: _Rule) -> Pool:
        """The pool with the most trending items of each raised condition that it has few of."""
        trend, more = self._signals.trend, []
        for condition, factor in boosts:
            if factor > 1 and self.catalogue.meeting(condition)[self._entries[pool.items]].sum() < _PROMOTED:
                own = rule._replace(conditions=(*rule.conditions, condition))
                more.append(cached(self._pools, own, partial(self._own_pool, own)).items[:_PROMOTED])
        if not more:
            return pool
        items = unique(np.concatenate([pool.items, *more]))
        # An item with no event counts as the least trending of the usual pool, or no factor could lift it.
        return Pool(items, np.where(trend.known(items), trend.log_prior(items), trend.pool.log_prior.min(initial=0)))

    def _log_factors(self, boosts: _Boosts, entries: Array) -> Array:
        logs = np.zeros(len(entries), np.float32)
        for condition, factor in boosts:
            logs[self.catalogue.meeting(condition)[entries]] += np.log(factor)
        return logs

    def _passes(self, rule: _Rule, rows: Array, entries: Array) -> Array:
        """Whether items, given as rows and as entries, are showable and meet the rule."""
        catalogue, signals = self.catalogue, self._signals
        passes: Array = catalogue.showable(rule.categories, rule.period)[entries]
        for condition in rule.conditions:
            passes &= catalogue.meeting(condition)[entries]
        if rule.domain is not None:
            # An item's domain is the catalogue's, or else that of its events.
            number = signals.domain_names.find([rule.domain])[0] or -1
            named = signals.domains.data.take(rows, 0) == number
            by_events = reduce(np.logical_or, named.T)  # `any` is slow along so short an axis.
            passes &= np.where(catalogue.has_domain[entries], catalogue.in_domain(rule.domain)[entries], by_events)
        return passes

    def _allowed(self, rule: _Rule, exclude: Sequence[str]) -> Array | None:
        """By item row, and not to be changed; None if every item is."""
        if (
            not (rule.domain is not None or rule.conditions or exclude)
            and self.catalogue.showable(rule.categories, rule.period).all()
        ):
            return None
        allowed = self._mask(rule)
        if exclude:
            allowed = allowed.copy()
            allowed[self._signals.items.find(exclude)] = False
        return allowed

    def _mask(self, rule: _Rule) -> Array:
        size = len(self._signals.items)

        def make() -> Array:
            return np.pad(self._passes(rule, np.arange(size), self.entries), (0, len(self._entries) - size))

        return cached(self._masks, rule, make)[:size]

    def _own_pool(self, rule: _Rule) -> Pool:
        """The most trending items that meet a rule which few of the usual pool do."""
        rows, signals = np.flatnonzero(self._mask(rule)), self._signals
        return signals.trend.best(rows[signals.trend.known(rows) | (signals.content.offered_until(rows) != 0)], POOL)

    def _untouched_in_catalogue(self, rule: _Rule) -> pl.Series:
        entries = np.arange(len(self.catalogue.items) + 1)
        passes = self._passes(rule, np.zeros_like(entries), entries)
        passes[self.entries[self._signals.trend.known()]] = False
        return self.catalogue.items["item_id"].filter(passes[1:])
