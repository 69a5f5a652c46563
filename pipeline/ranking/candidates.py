"""About two hundred candidates for each query, and what every signal says of each."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from pipeline.arrays import Array, distinct, member, representatives, top
from pipeline.models.base import Histories, Interests, Model
from pipeline.models.embedding import spread
from pipeline.ranking import trend
from pipeline.ranking.index import Index
from pipeline.ranking.signals import Signals
from pipeline.ranking.trend import Pool
from pipeline.settings.units import DAY, HOUR, MINUTE, SECOND
from pipeline.timelines import KEPT_ITEMS, Queries

CANDIDATES = 200
_RECENT = 30
_AGE = np.arange(_RECENT, dtype=np.float32)
_OWN_HALF_LIVES = (HOUR, 7 * DAY, 45 * DAY, 365 * DAY)
_MODEL_FEATURES = 11
_LENDERS = 16
# Against log trend, in picking candidates. More would crowd out the trending items that the blend wants for a window.
_MODEL_WEIGHT = 0.35
_TASTES = np.array([[0.2], [0.75], [0.97]], np.float32) ** _AGE

# Where each group starts among the features.
PRIOR = 0
COVISITS = trend.FEATURES
OWN = COVISITS + 4
MODEL = OWN + len(_OWN_HALF_LIVES) + 1
FIT = MODEL + _MODEL_FEATURES
CONTEXT = FIT + 5
FEATURES = CONTEXT + 7


@dataclass(frozen=True)
class Candidates:
    items: Array  # [Q, C]; 0 is an empty place
    features: Array  # [Q, C, FEATURES]
    interests: Interests | None = None


@dataclass(frozen=True)
class Search:
    """Where to look, and what not to waste a place on. The final filter has the last word."""

    pool: Pool
    exclude_seen: bool
    allowed: Array | None = None
    """By item row; None allows all."""
    size: int = CANDIDATES
    only_pool: bool = False
    index: Index | None = None


@torch.no_grad()
def find_candidates(signals: Signals, model: Model | None, queries: Queries, search: Search) -> Candidates:
    """Each source proposes entries in a [Q, E] matrix. The entries of one item then add up in one place."""
    history = queries.recent(KEPT_ITEMS)
    own, recent, rows = history["item"], history[:, :_RECENT], np.arange(len(queries))[:, None]
    encoded = None if model is None else (model, histories := model.histories(queries), model.encode(histories))

    picks = _from_pool(signals, encoded, own, search)
    neighbours, covisits = _from_covisits(signals, recent)
    entries = np.concatenate([picks, neighbours, own], 1, dtype=np.int32)
    columns, column = distinct(entries, len(signals.items))
    place = representatives((rows * len(columns) + column).ravel(), len(queries) * len(columns)).reshape(entries.shape)
    in_picks, in_neighbours, in_own = np.split(place, np.cumsum([picks.shape[1], neighbours.shape[1]]), 1)

    def total(places: Array, values: Array) -> Array:
        return np.bincount(places.ravel(), values.ravel(), entries.size)

    age = np.maximum(queries.now[:, None] - history["time"], 0).astype(np.float32)
    sums = [total(in_neighbours, values) for values in covisits]
    if not search.exclude_seen:
        sums += [total(in_own, history["weight"] * np.exp2(np.maximum(age / -h, -60))) for h in _OWN_HALF_LIVES]
        sums.append(total(in_own, history["weight"]))

    worth = sums[0] + sums[1] + 1e-9
    if not search.exclude_seen:
        worth += sums[-2] + sums[-3]
    worth[in_picks] += 1e6
    open_ = (place.ravel() == np.arange(entries.size)) & (entries.ravel() > 0)
    if search.exclude_seen:
        open_[in_own] = False
    if search.allowed is not None:
        open_ &= search.allowed.take(entries.ravel())
    # Distinct ranks for the closed entries, because a partition of equal values is slow.
    worth = np.where(open_, worth, -np.arange(entries.size)).astype(np.float32).reshape(entries.shape)
    chosen = top(worth, picks.shape[1] if search.only_pool else search.size) + rows * entries.shape[1]
    items = (entries.take(chosen) * open_[chosen]).astype(np.int64)
    items *= signals.trend.known(items)  # The user's history may hold an item that no one has liked.

    features = np.zeros((*items.shape, FEATURES), np.float32)
    for number, summed in enumerate(sums):
        features[..., COVISITS + number] = np.log1p(summed.take(chosen) * (300 if number < len(covisits) else 5))
    _describe_items(features, signals, items, recent)
    _describe_users(features, queries, history, age)
    if encoded is not None:
        features[..., MODEL:FIT] = _describe_by_model(*encoded, signals, items, recent)
    return Candidates(items, features, None if encoded is None else encoded[2])


def _from_pool(
    signals: Signals, encoded: tuple[Model, Histories, Interests] | None, own: Array, search: Search
) -> Array:
    """[Q, n]: the best by trend and model together, of the pool and of what the index finds."""
    pool = search.pool
    if search.only_pool or not len(pool.items):
        return np.broadcast_to(np.append(pool.items, 0), (len(own), len(pool.items) + 1))
    scores = np.empty((len(own), len(pool.items) + 1), np.float32)  # The last column takes what is not in the pool.
    scores[:, :-1] = pool.log_prior
    if encoded is not None:
        model, _, interests = encoded
        scores[:, :-1] += _MODEL_WEIGHT * model.retrieve(interests, model.tensor(pool.items)).cpu().numpy()
    if search.exclude_seen:
        column = np.empty(len(signals.items), np.int32)
        column[own], column[pool.items] = -1, np.arange(len(pool.items))
        np.put_along_axis(scores, column[own], -np.inf, 1)
    count = search.size * (13 if search.exclude_seen else 8) // 20
    best = _top_of_pool(scores[:, :-1], count)
    picks = pool.items.take(best)
    if encoded is None or not search.index:
        return picks
    tail, extra = _from_index(signals, model, interests, own, picks, search)
    scores = np.hstack([np.take_along_axis(scores, best, 1), extra])
    return np.take_along_axis(np.hstack([picks, tail]), top(scores, count), 1)


def _from_index(
    signals: Signals, model: Model, interests: Interests, own: Array, picks: Array, search: Search
) -> tuple[Array, Array]:
    """[Q, n] items that are not among the picks, and their scores as in the pool; 0 and -inf for none."""
    assert search.index is not None
    tail = np.sort(search.index.nearest(interests.vectors * interests.mask[..., None]), 1)
    open_ = (np.diff(tail, prepend=0) > 0) & signals.trend.known(tail) & ~member(tail, picks)
    if search.exclude_seen:
        open_ &= ~member(tail, own)
    if search.allowed is not None:
        open_ &= search.allowed[tail]
    affinity = model.retrieve(interests, model.tensor(tail)).cpu().numpy()
    scores = signals.trend.log_prior(tail.ravel()).reshape(tail.shape) + _MODEL_WEIGHT * affinity
    return tail * open_, np.where(open_, scores, -np.inf)


def _top_of_pool(scores: Array, count: int) -> Array:
    """`top`, faster: the head of the pool sets a bar that most of its tail clears for no query."""
    if scores.shape[1] < 8 * count:
        return top(scores, count)
    bar = np.partition(scores[:, : 3 * count], 2 * count, axis=1)[:, 2 * count, None]
    columns = np.flatnonzero(~(scores < bar).all(0))
    return columns.take(top(scores.take(columns, 1), count))


def _from_covisits(signals: Signals, recent: Array) -> tuple[Array, list[Array]]:
    """The neighbours [Q, n] of the recent items, and four views of how strongly they are tied to them."""
    covisits, items = signals.covisits, recent["item"]
    counts, mass = covisits.counts.data.take(items, 0), covisits.mass.data.take(items)
    near, after, age = counts[:, :, 0], counts[:, :, 1], _AGE[: items.shape[1]]
    liked = np.minimum(recent["weight"], 1)
    since_last = (recent["time"][:, :1] - recent["time"]).astype(np.float32)
    views = [
        (after, 0.4**age * 4 / (mass + 20)),
        (near, 0.9**age * 0.3 / (mass + 20)),
        (near, 0.6**age * 0.03 / np.sqrt(mass + 5)),
        (near, 0.97**age * 0.01 / np.sqrt(mass + 5) / (1 + np.log1p(since_last / HOUR))),
    ]
    neighbours = covisits.neighbours.data.take(items, 0).reshape(len(items), -1)
    return neighbours, [count * (weight * liked)[..., None] for count, weight in views]


def _describe_items(features: Array, signals: Signals, items: Array, recent: Array) -> None:
    """Trend, and how like the user's recent items each candidate is in popularity, age and domain."""
    rows, inverse = distinct(np.concatenate([items, recent["item"]], 1), len(signals.items))
    described = signals.trend.features(rows)
    theirs, own = (described.take(inverse[:, : items.shape[1]], 0), described.take(inverse[:, items.shape[1] :], 0))
    features[..., :COVISITS] = theirs
    weights = (recent["item"] > 0) * 0.85 ** _AGE[: recent.shape[1]]
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-9)
    traits = [PRIOR, COVISITS - 3, COVISITS - 2]
    usual = weights[:, None] @ own[..., traits]  # [Q, 1, 3]
    features[..., FIT : FIT + 3] = np.abs(theirs[..., traits] - usual)
    features[..., FIT + 3] = np.abs(theirs[..., COVISITS - 3] - own[:, :1, COVISITS - 3])
    features[..., CONTEXT : CONTEXT + 3] = usual
    if recent["domain"].any():
        same = signals.domains.data[items, :1] == recent["domain"][:, None]  # [Q, C, L]
        features[..., FIT + 4] = (same @ weights[..., None])[..., 0]


def _describe_users(features: Array, queries: Queries, history: Array, age: Array) -> None:
    real = history["item"] > 0
    context = [
        age[:, 0] / SECOND,
        queries.length,
        (real & (age < 30 * MINUTE)).sum(1),
        (real & (age < 30 * DAY)).sum(1),
    ]
    features[..., CONTEXT + 3 :] = np.log1p(np.stack(context, 1))[:, None]


def _describe_by_model(
    model: Model, histories: Histories, interests: Interests, signals: Signals, items: Array, recent: Array
) -> Array:
    """[Q, C, 11]: the model's score, its first interests one by one, and likeness to the recent items."""
    candidates = model.tensor(items)
    vectors = model.items(candidates)  # [Q, C, d]
    length = vectors.norm(dim=2)
    score = model.score(interests, candidates)
    described = score.new_zeros((len(items), _MODEL_FEATURES, items.shape[1]))  # Products are fastest this way round.
    described[:, 0] = score - model.score(interests, candidates[:, :1] * 0)
    described[:, 1] = length
    last = F.normalize(model.items(histories.items[:, :10]), dim=2)
    cosines = last @ vectors.mT / length.clamp(min=1e-6)[:, None]
    described[:, 2], described[:, 3] = cosines[:, 0], cosines.amax(1).clamp(min=0)
    if "interest vectors" in model.offers:
        first = (interests.vectors * interests.mask[..., None])[:, :4]
        described[:, 4 : 4 + first.shape[1]] = first @ vectors.mT

    # A new or rare item has no vector worth the name, so it borrows from the items that it is visited with.
    rows, inverse = distinct(np.concatenate([items, recent["item"]], 1), len(signals.items))
    near = signals.covisits.counts.data[rows, 0, :_LENDERS]
    shares = model.tensor(near / (near.sum(1, keepdims=True) + 1))
    lenders = model.tensor(signals.covisits.neighbours.data[rows, :_LENDERS].astype(np.int64))
    borrowed = F.normalize(model.items.mix(lenders, shares) + model.items(model.tensor(rows)), dim=1)
    theirs, own = spread(borrowed, model.tensor(inverse)).split([items.shape[1], recent.shape[1]], 1)
    weights = model.tensor((recent["weight"] > 0)[:, None] * _TASTES[:, : recent.shape[1]])  # [Q, 3, L]
    described[:, 8:] = F.normalize(weights @ own, dim=2) @ theirs.mT
    return described.mT.cpu().numpy()
