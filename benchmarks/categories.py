"""Recall on the categories that a user has long had, on those that are new to them, and after a long pause."""

import numpy as np

from benchmarks.runs import reported_split
from freshrec.pipeline.backtest.split import Predictions
from freshrec.pipeline.backtest.summary import met_before
from freshrec.pipeline.data.arrays import Array, member
from freshrec.pipeline.data.catalogue import Catalogue

GROUPS = ("old", "new", "old, after a pause", "new, after a pause")
_PAUSE_WINDOWS = 2


def recall_by_group(log: str, entry: Predictions) -> Array:
    """[GROUPS]: the share of those targets that the lists had, over both horizons, where each query weighs 1.

    An item's category is its first. It is new to a user who had not had it by the start of the window before.
    """
    split, sums = reported_split(log), np.zeros((2, len(GROUPS)))
    timelines, length, catalogue = split.timelines, split.plan.length, Catalogue(split.catalogue)
    category = catalogue.category[catalogue.entries(split.items.names)]
    for key, query_set in split.query_sets.items():
        queries, targets = query_set.queries, query_set.targets
        met = met_before(query_set, key[0] - 2 * length, category)
        old, new = met == 1, met == 0
        paused = (query_set.moments - timelines.time[queries.stop - 1] >= _PAUSE_WINDOWS * length)[targets.owners]
        found = member(targets.values[:, None], entry.lists[key][targets.owners])[:, 0]
        weights = np.array([old, new, old & paused, new & paused]) / targets.lengths[targets.owners]
        sums += [weights @ found, weights.sum(1)]
    return sums[0] / sums[1]
