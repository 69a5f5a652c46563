"""Pairs of items that were in one basket."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, draw, spans
from freshrec.pipeline.data.timelines import Timelines

_PARTNERS = 24
"""An event is paired with at most this many earlier ones of its basket, which then stand for all of them."""


def basket_pairs(
    timelines: Timelines, positions: Array, clock: int, half_life: int
) -> tuple[Array, Array, Array, Array]:
    """Items a and b of a basket, both ways round, with a count that is less in a large basket, and a plain one.

    Both events of a pair are of the same type, so that a purchase is not paired with what was only looked at.
    """
    earlier_ones = positions - timelines.basket_start[positions]
    count = np.minimum(earlier_ones, _PARTNERS)
    later, size, taken = (np.repeat(one, count) for one in (positions, earlier_ones, count))
    shift = (draw(timelines.item[later], timelines.time[later]) * size).astype(np.int64)
    earlier = later - 1 - (spans(0 * count, count) * size // np.maximum(taken, 1) + shift) % np.maximum(size, 1)
    a, b, types = timelines.item[earlier], timelines.item[later], timelines.events.values["type"]
    weight = np.minimum(timelines.influence[earlier], timelines.influence[later]).clip(max=1) * size / taken
    weight *= (a != b) & (types[earlier] == types[later])
    weight *= np.exp2(np.maximum(np.minimum(timelines.time[later] - clock, 0) / half_life, -60))
    return np.concatenate([a, b]), np.concatenate([b, a]), np.tile(weight * 3 / (size + 2), 2), np.tile(weight, 2)
