"""What EASE, STAN, eSASRec and HSTU share: the log as tensors, a trend prior, and the search for settings.

A peer's script takes the .npz file that `peer_lists.script_input` describes, and either a file for its lists or
`--tune`. A query sees its user's earlier events, and other users' up to the last twelfth of the window, as freshrec's
signals do. Targets serve only to compare settings and variants.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")

K = 20
HORIZONS = ("next window", "next event")
TUNED = Path(__file__).with_name("tuned.json")
_SLICES = 12
_HALF_LIVES = (1 / 32, 1 / 8, 1 / 2, 2, 8)  # In windows.
_SHORTLIST = 600
_TRENDING = 100

type Settings = dict[str, float | str]


def spans(first: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For the ranges that start at `first`: each element's range, and the element."""
    owner = torch.repeat_interleave(lengths)
    return owner, torch.arange(len(owner)) + (first + lengths - lengths.cumsum(0))[owner]


class Log:
    """Events in the order of their user and time. Item 0 is padding, and times are microseconds."""

    def __init__(self, path: str) -> None:
        arrays = dict(np.load(path))
        self.name, self.length = str(arrays.pop("log")), int(arrays.pop("length"))
        self.exclude_seen = bool(arrays.pop("exclude_seen"))
        self.arrays = {name: torch.as_tensor(values.astype(np.int64)) for name, values in arrays.items()}
        self.user, self.item, self.time = (self.arrays[name] for name in ("user", "item", "time"))
        self.items = int(self.item.max()) + 1

    def windows(self, horizons: tuple[int, ...] = (0, 1), limit: int | None = None) -> list[Window]:
        """Each window, with a seeded sample of at most `limit` of its queries at these horizons."""
        starts, horizon = self.arrays["query_start"], self.arrays["query_horizon"]
        windows = []
        for start in starts.unique().tolist():
            asked = ((starts == start) & torch.isin(horizon, torch.tensor(horizons))).nonzero()[:, 0]
            sample = np.sort(np.random.default_rng(0).permutation(len(asked))[:limit])
            windows.append(Window(self, start, asked[torch.as_tensor(sample)]))
        return windows

    def weights(self, moment: int, half_life: float) -> Tensor:
        """Each event's weight as of a moment, and 0 from then on. The half-life is in windows."""
        return torch.exp2((self.time - moment).clamp(max=0) / (half_life * self.length)) * (self.time < moment)

    def counts(self, weights: Tensor) -> Tensor:
        return torch.zeros(self.items).index_add_(0, self.item, weights)


class Prior(NamedTuple):
    """Ranks by (share + smoothing * frequency) * trend ** power / frequency ** discount."""

    half_life: float
    power: float
    discount: float
    smoothing: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:g}" for name, value in self._asdict().items()) if self.power else "none"


NO_PRIOR = Prior(_HALF_LIVES[-1], 0, 0, 1e-6)
_POWERS = (
    (0.1, 0),
    (0.1, 0.1),
    (0.25, 0),
    (0.25, 0.25),
    (0.5, 0),
    (0.5, 0.25),
    (0.5, 0.5),
    (1, 0),
    (1, 0.5),
    (1, 1),
    (1.5, 1),
    (2, 1),
    (2, 2),
)
PRIORS = [NO_PRIOR, *(Prior(life, *powers, s) for life, powers, s in product(_HALF_LIVES, _POWERS, (0.02, 1)))]
_SEARCH_PRIORS = PRIORS[::3]  # Enough to compare settings.


@dataclass(frozen=True)
class Shortlist:
    """Each query's candidates. All tensors are [Q, C]."""

    items: Tensor
    shares: Tensor
    """Of the peer's scores for the items that the query may be given."""
    frequencies: Tensor
    """Of the items in what the peer learned from."""
    log_trends: dict[float, Tensor]
    """By half-life. It is minus infinity for an item that may not be listed."""
    gains: Tensor
    """What each candidate would add to the query's recall."""

    def best(self, priors: list[Prior]) -> Iterator[Tensor]:
        """Under each prior, the [Q, K] places of the best candidates."""
        smoothed = {s: self.shares.add(self.frequencies, alpha=s).log_() for s in {one.smoothing for one in priors}}
        log_frequencies = self.frequencies.log()
        for prior in priors:
            scores = smoothed[prior.smoothing].sub(log_frequencies, alpha=prior.discount)
            yield scores.add_(self.log_trends[prior.half_life], alpha=max(prior.power, 1e-6)).topk(K).indices

    def __getitem__(self, queries: Tensor) -> Shortlist:
        trends = {life: one[queries] for life, one in self.log_trends.items()}
        return Shortlist(
            self.items[queries], self.shares[queries], self.frequencies[queries], trends, self.gains[queries]
        )


class Window:
    """A window's queries, with the trend at each of its twelfths."""

    def __init__(self, log: Log, start: int, asked: Tensor) -> None:
        self.log, self.start, self.asked = log, start, asked
        self.first, self.stop, self.time, self.horizon = (
            log.arrays[f"query_{name}"][asked] for name in ("first", "stop", "time", "horizon")
        )
        edges = [start + log.length * n // _SLICES for n in range(_SLICES)]
        self._slice = torch.searchsorted(torch.tensor(edges), self.time, right=True) - 1
        self.cutoff = torch.tensor(edges)[self._slice]  # A query may see other users' events before this.
        trends = {life: torch.stack([log.counts(log.weights(edge, life)) for edge in edges]) for life in _HALF_LIVES}
        trending = torch.cat([one.topk(min(_TRENDING, log.items)).indices for one in trends.values()], 1)
        self._log_trends = {life: (one + 0.05).log() for life, one in trends.items()}
        unknown = torch.stack([log.counts((log.time < edge).float()) == 0 for edge in edges])
        # The bonus puts the trending items on every shortlist. It is negative for those that may not be listed.
        bonus = torch.zeros(_SLICES, log.items, dtype=torch.int8).scatter_(1, trending, 2)
        self._bonus = bonus.masked_fill_(unknown, -2)[self._slice]
        if log.exclude_seen:
            query, position = self.history()
            self._bonus[query, log.item[position]] = -2
        counts = log.arrays["target_count"]
        query, position = spans((counts.cumsum(0) - counts)[asked], counts[asked])
        self._targets, self._target_counts = query << 32 | log.arrays["target_item"][position], counts[asked]

    def history(self, limit: int = 1 << 30) -> tuple[Tensor, Tensor]:
        """For each query's newest events: the query, and the event's position."""
        lengths = (self.stop - self.first).clamp(max=limit)
        return spans(self.stop - lengths, lengths)

    def shortlist(self, scores: Tensor, counts: Tensor) -> Shortlist:
        """The best items by the [Q, I] scores, and the trending ones. `counts` are of what the peer learned from.

        An item that the peer has not learned counts as one with a single event, so that the trend can lift it.
        The scores are overwritten.
        """
        frequencies = counts.clamp(min=1) / counts.sum()
        shares = scores.clamp_(min=0).mul_(self._bonus >= 0)
        shares /= shares.sum(1, keepdim=True) + 1e-30
        order = shares.add(frequencies, alpha=NO_PRIOR.smoothing).add_(self._bonus)
        items = order.topk(min(_SHORTLIST, self.log.items), sorted=False).indices
        banned, slices = self._bonus.gather(1, items) < 0, self._slice[:, None]
        trends = {life: one[slices, items].masked_fill(banned, -torch.inf) for life, one in self._log_trends.items()}
        hits = torch.isin(torch.arange(len(items))[:, None] << 32 | items, self._targets) & ~banned
        gains = hits / self._target_counts[:, None]
        return Shortlist(items * ~banned, shares.gather(1, items), frequencies[items], trends, gains)


type Answer = dict[str, list[Shortlist]]
"""By the name of a variant that one fit gives, a shortlist for each window."""


@dataclass(frozen=True)
class Peer:
    name: str
    answer: Callable[[list[Settings], list[Window]], Iterator[Answer]]
    """Fit and score for each of the settings."""
    tune: Callable[[Log], list[Settings]]
    """The settings that did best, at most one for each horizon."""


def joined(shortlists: list[Shortlist]) -> Shortlist:
    tensors = {
        name: torch.cat([getattr(one, name) for one in shortlists])
        for name in ("items", "shares", "frequencies", "gains")
    }
    trends = {life: torch.cat([one.log_trends[life] for one in shortlists]) for life in _HALF_LIVES}
    return Shortlist(log_trends=trends, **tensors)


def recalls(shortlist: Shortlist, windows: list[Window], priors: list[Prior]) -> np.ndarray:
    """[P, 2]: the mean recall under each prior at each horizon, and 0 at a horizon without queries."""
    at_horizon = torch.nn.functional.one_hot(torch.cat([one.horizon for one in windows]), 2).float()
    reachable = shortlist.gains.any(1)  # The other queries score 0 under every prior.
    shortlist = shortlist[reachable]
    found = torch.stack([shortlist.gains.gather(1, best).sum(1) for best in shortlist.best(priors)])
    return (found @ at_horizon[reachable] / at_horizon.sum(0).clamp(min=1)).cpu().numpy()


class Search:
    """Tries settings on some windows, and remembers each one's recall in its best variant."""

    def __init__(self, answer: Callable[..., Iterator[Answer]], windows: list[Window], space: dict[str, list]) -> None:
        self._answer, self._windows, self._space = answer, windows, space
        self._tried: dict[str, np.ndarray] = {}

    def climb(self, centre: Settings, rounds: int) -> None:
        """Try each setting's neighbouring values, make all the changes that helped, and go on with those settings."""
        names = list(self._space)
        for _ in range(rounds):
            options = {name: [centre | {name: value} for value in self._around(name, centre[name])] for name in names}
            self.evaluate([one for several in options.values() for one in several])
            changes = {name: max(options[name], key=self._total)[name] for name in names}
            names = [name for name in names if changes[name] != centre[name]]
            centre = centre | changes
        self.evaluate([centre])

    def evaluate(self, several: list[Settings]) -> None:
        new = list({key: one for one in several if (key := json.dumps(one)) not in self._tried}.values())
        for settings, answer in zip(new, self._answer(new, self._windows), strict=True):
            found = np.max([recalls(joined(one), self._windows, _SEARCH_PRIORS) for one in answer.values()], (0, 1))
            self._tried[json.dumps(settings)] = found
            print(f"{found[0]:.4f} {found[1]:.4f} {describe(settings)}", flush=True)

    def best(self, horizon: int) -> Settings:
        return json.loads(max(self._tried, key=lambda key: self._tried[key][horizon]))

    def _total(self, settings: Settings) -> float:
        return self._tried[json.dumps(settings)].sum()

    def _around(self, name: str, value: object) -> list:
        """The value comes first, so that it wins a tie."""
        place = self._space[name].index(value)
        return [value, *self._space[name][max(place - 1, 0) : place + 2]]


def tune_by_horizon(answer: Callable[..., Iterator[Answer]], space: dict, start: Settings, log: Log) -> list[Settings]:
    """For peers that are cheap to fit: two climbs for each horizon, the second from the best of the first.

    Without a GPU, they use only as many of the last windows as it takes to have 1,000 queries.
    """
    found = []
    for horizon in range(len(HORIZONS)):
        windows = log.windows((horizon,), 2000 if torch.cuda.is_available() else 1000)
        while not torch.cuda.is_available() and sum(len(one.asked) for one in windows[1:]) >= 1000:
            del windows[0]
        search = Search(answer, windows, space)
        search.climb(start, 4)
        search.climb(search.best(horizon), 2)
        found.append(search.best(horizon))
    return found


def describe(settings: Settings) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())


def best_variants(peer: Peer, log: Log, several: list[Settings]) -> dict[str, np.ndarray]:
    """For each horizon, the lists of the variant that did best in hindsight, and of the best without a prior."""
    windows, best = log.windows(), {}
    order = torch.cat([one.asked for one in windows]).argsort()
    for settings, answer in zip(several, peer.answer(several, windows), strict=True):
        for variant, shortlists in answer.items():
            shortlist = joined(shortlists)
            found = recalls(shortlist, windows, PRIORS)
            for horizon, priors in product(range(len(HORIZONS)), (1, len(PRIORS))):
                place = found[:priors, horizon].argmax()
                if found[place, horizon] > best.get((horizon, priors), [-1])[0]:
                    name = f"{peer.name}; {describe(settings)}{variant}; prior: {PRIORS[place]}"
                    lists = shortlist.items.gather(1, next(shortlist.best([PRIORS[place]])))[order]
                    best[horizon, priors] = found[place, horizon], name, lists.cpu().numpy()
    for (horizon, _), (recall, name, _) in best.items():
        print(f"{HORIZONS[horizon]} {recall:.4f} {name}", flush=True)
    return {name: lists for _, name, lists in best.values()}


def main(peer: Peer) -> None:
    source, target = sys.argv[1:]
    log, tuned = Log(source), json.loads(TUNED.read_text())
    if target == "--tune":
        found = peer.tune(log)
        tuned[f"{peer.name} {log.name}"] = [one for n, one in enumerate(found) if one not in found[:n]]
        write_tuned(tuned)
    else:
        np.savez(target, **best_variants(peer, log, tuned[f"{peer.name} {log.name}"]))


def write_tuned(tuned: dict[str, list[Settings]]) -> None:
    lines = (f"  {json.dumps(key)}: {json.dumps(several)}" for key, several in sorted(tuned.items()))
    TUNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
