"""A user's interests as a person reads them: each with its age, its nearest items, and the events that it claims."""

import msgspec
import numpy as np
import torch

from freshrec.pipeline.data.arrays import Array, top
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import NoInterestsError, NotFoundError
from freshrec.pipeline.models.base import Interests, Model
from freshrec.pipeline.retrieval.related import related_items
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.recommend import Item
from freshrec.pipeline.signals.counts import Signals

_NEAREST = 5
_NEWEST_EVENTS = 300


class Interest(msgspec.Struct, frozen=True):
    number: int
    since: int | None
    """When it was first stored; None if the user has no memory yet."""
    age: int | None
    new: bool
    """Whether the detector added it after the user's first memory."""
    items: list[Item]


class Claim(msgspec.Struct, frozen=True):
    time: int
    item_id: str
    interest: int


@torch.no_grad()
def encode_interests(model: Model, timelines: Timelines, now: int) -> Interests:
    """Each user's interest vectors, as the next recommendation will use them."""
    queries = timelines.latest(np.arange(len(timelines.users)), now)
    interests = model.interests_in(model.encode(model.histories(queries)))
    if not interests.mask.shape[1]:
        raise NoInterestsError("This store's model has no interest vectors. ComiRec and MIND have.")
    return interests


def describe_interests(model: Model, signals: Signals, search: Search, timelines: Timelines) -> list[Interest]:
    """The interests of the timelines' one user, with their nearest items among those that the search allows."""
    clock, names = signals.trend.clock, signals.items.names
    encoded = encode_interests(model, timelines, clock)
    if not len(timelines.time):
        raise NotFoundError(f"User {timelines.users[0]!r} has no event yet.")
    born: list[int] = timelines.memories.values["born"].tolist()
    rows = related_items(signals, search, timelines.item[-_NEWEST_EVENTS:], encoded.vectors, _NEAREST)
    vectors, found = model.items.vectors.data[rows], []
    for slot, vector in enumerate(encoded.vectors[0][encoded.mask[0]].cpu().numpy()):
        since = born[slot] if slot < len(born) else None
        nearest = _nearest(names, rows, vectors @ vector) if vector.any() else []
        age = None if since is None else max(0, clock - since)
        found.append(Interest(slot + 1, since, age, slot >= model.settings.interests, nearest))
    return found


@torch.no_grad()
def claims(model: Model, timelines: Timelines, now: int) -> list[Claim]:
    """The newest events of the timelines' one user, each with the interest that is nearest to its item."""
    names = model.items.vocabulary.names
    events = timelines.events.values[(timelines.weight > 0) & model.items.trained(timelines.item)][-_NEWEST_EVENTS:]
    items = model.tensor(events["item"].astype(np.int64))
    nearest = model.affinities(encode_interests(model, timelines, now), items)[0].argmax(0).tolist()
    return [
        Claim(int(event["time"]), names[event["item"]], slot + 1) for event, slot in zip(events, nearest, strict=True)
    ]


def _nearest(names: list[str], rows: Array, scores: Array) -> list[Item]:
    best = top(scores, _NEAREST)
    best = best[np.lexsort((rows[best], -scores[best]))]
    return [Item(names[rows[place]], round(float(scores[place]), 4)) for place in best]
