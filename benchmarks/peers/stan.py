# /// script
# dependencies = ["numpy", "torch"]
# ///
"""STAN (Garg et al., 2019): session kNN with three decays. Arguments as protocol.py describes.

A neighbour's similarity is its cosine to the query, whose items decay with their distance from its end, times a decay
with the neighbour's age. It votes for its items, with a decay by their distance from the newest item that it shares
with the query. There is nothing to train, so the neighbours are as of the last twelfth of the window.
"""

from collections.abc import Iterator
from functools import lru_cache, partial

import torch
from protocol import Answer, Log, Peer, Settings, Shortlist, Window, main, spans, tune_by_horizon
from torch import Tensor

SPACE = {
    "position_decay": [0.5, 1, 2, 5, 15, 50, 200],  # The paper's lambda 1, in events.
    "age_decay": [0.03, 0.125, 0.5, 2, 8, 32, 1000],  # Lambda 2, in windows.
    "distance_decay": [1, 2, 5, 15, 50, 200],  # Lambda 3, in events.
    "neighbours": [20, 50, 150, 500, 1500],
    "idf": [0, 1, 2],  # The query's items are weighted by this power of their IDF, as in VSTAN.
    "gap_hours": [0.5, 24, 1_000_000],  # A longer pause starts a new session.
}
START = {"position_decay": 5, "age_decay": 8, "distance_decay": 15, "neighbours": 500, "idf": 0, "gap_hours": 1_000_000}
HISTORY = 200
NEWEST = 2500
"""Neighbours are sought among this many of the newest events of each of the query's items."""
REACH = 4
"""A weight counts as 0 beyond this many times its decay."""
QUERIES_AT_ONCE = 500


class Sessions:
    """The log's sessions, indexed so that they can be read as of any moment."""

    def __init__(self, log: Log, gap_hours: float) -> None:
        opens = torch.ones(len(log.time), dtype=torch.bool)
        opens[1:] = (log.user.diff() != 0) | (log.time.diff() > int(gap_hours * 3600e6))
        self.session, self.first = opens.cumsum(0) - 1, opens.nonzero()[:, 0]
        self._times, rank = log.time.unique(return_inverse=True)
        self._session_keys = self.session << 32 | rank
        self._item_keys, self._by_item = (log.item << 32 | rank).sort(stable=True)
        # An item counts once in a session, at its last place before the cutoff.
        pairs, order = (self.session << 32 | log.item).sort(stable=True)
        again = pairs.diff() == 0
        self.repeated_at = torch.full_like(log.time, 1 << 62)
        self.repeated_at[order[:-1][again]] = log.time[order[1:][again]]
        is_new = torch.ones_like(log.time)
        is_new[order[1:][again]] = 0
        self.distinct_before = torch.nn.functional.pad(is_new.cumsum(0), (1, 0))

    def stop(self, session: Tensor, cutoff: Tensor) -> Tensor:
        """The position after each session's last event before the cutoff."""
        return torch.searchsorted(self._session_keys, session << 32 | torch.searchsorted(self._times, cutoff))

    def events_of(self, item: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        """For the newest events of each item before its cutoff: the item's place among those given, and the event."""
        stop = torch.searchsorted(self._item_keys, item << 32 | torch.searchsorted(self._times, cutoff))
        lengths = (stop - torch.searchsorted(self._item_keys, item << 32)).clamp(max=NEWEST)
        owner, place = spans(stop - lengths, lengths)
        position = self._by_item[place]
        last = (self.repeated_at[position] >= cutoff[owner]).nonzero()[:, 0]
        return owner[last], position[last]


sessions_of = lru_cache(3)(Sessions)


def votes(settings: Settings, log: Log, idf: Tensor, first: Tensor, stop: Tensor, cutoff: Tensor) -> Tensor:
    """[Q, I] scores for the histories from `first` to `stop`."""
    sessions = sessions_of(log, settings["gap_hours"])
    lengths = (stop - first).clamp(max=min(HISTORY, int(REACH * settings["position_decay"]) + 1))
    query, position = spans(stop - lengths, lengths)
    pairs, pair = (query << 32 | log.item[position]).unique(return_inverse=True)
    query, item = pairs >> 32, pairs & 0xFFFFFFFF
    age = stop[query] - 1 - torch.zeros_like(pairs).scatter_reduce_(0, pair, position, "amax")
    weight = torch.exp(-age / settings["position_decay"]) * idf[item]

    owner, position = sessions.events_of(item, cutoff[query])
    pairs, pair = (query[owner] << 32 | sessions.session[position]).unique(return_inverse=True)
    shared = torch.zeros(len(pairs)).index_add_(0, pair, weight[owner])
    anchor = torch.full_like(pairs, 1 << 62).scatter_reduce_(0, pair, age[owner] << 32 | position, "amin") & 0xFFFFFFFF
    query, session = pairs >> 32, pairs & 0xFFFFFFFF
    begin, end = sessions.first[session], sessions.stop(session, cutoff[query])
    # The query's own length is left out of the cosine, since it changes no order.
    similarity = shared.log() - (sessions.distinct_before[end] - sessions.distinct_before[begin]).log() / 2
    similarity -= (cutoff[query] - log.time[end - 1]) / (settings["age_decay"] * log.length)

    order = similarity.argsort(descending=True)
    order = order[query[order].argsort(stable=True)]
    best = torch.searchsorted(query, query)
    nearest = torch.arange(len(order)) - best < settings["neighbours"]
    near = order[nearest]
    similarity = (similarity[near] - similarity[order[best[nearest]]]).exp()
    query, anchor, reach = query[near], anchor[near], int(REACH * settings["distance_decay"])
    begin, end = torch.maximum(begin[near], anchor - reach), torch.minimum(end[near], anchor + reach + 1)
    owner, position = spans(begin, end - begin)
    vote = similarity[owner] * torch.exp(-(position - anchor[owner]).abs() / settings["distance_decay"])
    vote *= sessions.repeated_at[position] >= cutoff[query][owner]
    scores = torch.zeros(len(stop) * log.items).index_add_(0, query[owner] * log.items + log.item[position], vote)
    return scores.view(len(stop), log.items)


def shortlist(settings: Settings, window: Window) -> Shortlist:
    log = window.log
    counts = log.counts((log.time < window.start).float())
    idf = (counts.sum() / counts.clamp(min=1)).log() ** settings["idf"]
    parts = zip(*(one.split(QUERIES_AT_ONCE) for one in (window.first, window.stop, window.cutoff)), strict=True)
    scores = torch.cat([votes(settings, log, idf, *part) for part in parts])
    return window.shortlist(scores, log.counts(log.weights(window.start, 0.693 * settings["age_decay"])))


def answer(several: list[Settings], windows: list[Window]) -> Iterator[Answer]:
    for settings in several:
        yield {"": [shortlist(settings, window) for window in windows]}


PEER = Peer("STAN", answer, partial(tune_by_horizon, answer, SPACE, START))

if __name__ == "__main__":
    main(PEER)
