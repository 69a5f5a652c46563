"""A user's interests as a person reads them: each with its label, age and nearest items, and the events it claims."""

import msgspec
import numpy as np
import torch

from freshrec.pipeline.data.arrays import Array, top
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import NoInterestsError, NotFoundError
from freshrec.pipeline.models.base import UNBORN, Interests, Model
from freshrec.pipeline.retrieval.related import related_items
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.answers import Item
from freshrec.pipeline.serving.labels import label_groups
from freshrec.pipeline.signals.counts import Signals

_NEAREST = 5
_NEWEST_EVENTS = 300


class Interest(msgspec.Struct, frozen=True):
    number: int
    since: int | None
    """When it was first stored; None if the user has no memory yet."""
    age: int | None
    new: bool
    """Whether it came after the user's first memory."""
    items: list[Item]
    label: str | None
    """What its items have in common, from their categories or titles; None if the catalogue has neither."""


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
        raise NoInterestsError("This store's model has no interest vectors. The transformer, ComiRec and MIND have.")
    return interests


def births(timelines: Timelines, slots: int) -> tuple[Array, Array, Array]:
    """[U, slots]: whether each interest is stored, since when, and whether it came after its user's first memory."""
    stored, held = (one[:, :slots] for one in timelines.memories.padded(np.arange(len(timelines.users)), slots))
    born = np.where(held, stored["born"], UNBORN)
    return held, born, born > born.min(1, keepdims=True)


def describe_interests(
    model: Model, signals: Signals, catalogue: Catalogue, search: Search, timelines: Timelines
) -> list[Interest]:
    """The interests of the timelines' one user, with their nearest items among those that the search allows."""
    clock, names = signals.trend.clock, signals.items.names
    encoded = encode_interests(model, timelines, clock)
    if not len(timelines.time):
        raise NotFoundError(f"User {timelines.users[0]!r} has no event yet.")
    rows = related_items(signals, search, timelines.item[-_NEWEST_EVENTS:], encoded.vectors, _NEAREST)
    rows = rows[model.items.trained(rows)]
    vectors, mask = model.items.vectors.data[rows], encoded.mask[0].cpu().numpy()
    nearest = [_nearest(names, rows, vectors @ v) if v.any() else [] for v in encoded.vectors[0].cpu().numpy()[mask]]
    groups = [[item.item_id for item in items] for items in nearest]
    for claim in _claims(model, timelines, encoded)[-model.settings.history :]:
        groups[claim.interest - 1].append(claim.item_id)
    labels = label_groups(groups, catalogue, signals.content)
    held, born, new = (one[0, mask].tolist() for one in births(timelines, len(mask)))
    since = [time if stored else None for time, stored in zip(born, held, strict=True)]
    return [
        Interest(n + 1, time, None if time is None else max(0, clock - time), new[n], nearest[n], labels[n])
        for n, time in enumerate(since)
    ]


def claims(model: Model, timelines: Timelines, now: int) -> list[Claim]:
    """The newest events of the timelines' one user, each with the interest that is nearest to its item."""
    return _claims(model, timelines, encode_interests(model, timelines, now))


@torch.no_grad()
def _claims(model: Model, timelines: Timelines, encoded: Interests) -> list[Claim]:
    names = model.items.vocabulary.names
    events = timelines.events.values[(timelines.weight > 0) & model.items.trained(timelines.item)][-_NEWEST_EVENTS:]
    items = model.tensor(events["item"].astype(np.int64))
    nearest = model.nearest_interest(encoded, items)[0].tolist()
    return [Claim(int(one["time"]), names[one["item"]], number) for one, number in zip(events, nearest, strict=True)]


def _nearest(names: list[str], rows: Array, scores: Array) -> list[Item]:
    best = top(scores, _NEAREST)
    best = best[np.lexsort((rows[best], -scores[best]))]
    return [Item(names[rows[place]], round(float(scores[place]), 4)) for place in best]
