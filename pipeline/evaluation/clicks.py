"""AUC and accuracy of a model as it was before a window: on ratings, and against sampled negatives."""

from dataclasses import dataclass

import numpy as np
import torch

from freshrec.pipeline.data.arrays import Array, spans
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.evaluation.scoring import Window
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.models.odds import CLICK, LIKE, log_odds
from freshrec.pipeline.updates.negatives import Negatives

EVENTS = 5000
"""Sampled from each window."""
_NEGATIVES = 128
_DRAWS = 16
_EVENTS_AT_ONCE = 512


@dataclass(frozen=True)
class ClickSample:
    """Events of one window by users with an earlier one. Every contender is asked about the same."""

    queries: Queries
    items: Array  # [E, 2]: the event's item, and one that the user has not met; 0 if none was found
    clicked: Array  # [E]: false for an event that is only a low rating
    ratings: Array  # [E], NaN for none
    counts: Array
    """Of each item, before the window."""
    negatives: Array
    """Items whose average score is the zero of the log odds."""


@dataclass(frozen=True)
class ClickScores:
    """Higher is likelier."""

    click: Array  # [E, 2]
    like: Array  # [E]

    @classmethod
    def by_item(cls, sample: ClickSample, scores: Array) -> ClickScores:
        return cls(scores[sample.items], scores[sample.items[:, 0]])


def sample_clicks(window: Window, counts: Array, seed: int) -> ClickSample:
    """Negatives are uniform over the items that had an event before the window."""
    timelines, rng = window.timelines, np.random.default_rng([seed, abs(window.end)])
    known = np.flatnonzero(counts)
    positions = window.fresh[(timelines.at(window.fresh).length > 0) & bool(len(known))]
    positions = np.sort(rng.permutation(positions)[:EVENTS])
    queries, events = timelines.at(positions), timelines.events.values.take(positions)
    known = known if len(known) else np.zeros(1, np.int64)
    drawn = rng.choice(known, (len(positions), _DRAWS))
    so_far = timelines.as_of(np.unique(queries.user), window.end)
    seen = spans(so_far.stop - so_far.length, so_far.length)
    met = timelines.owner[seen].astype(np.int64) << 32 | timelines.item[seen]
    unmet = ~np.isin(queries.user[:, None].astype(np.int64) << 32 | drawn, met)
    negatives = drawn[np.arange(len(drawn)), unmet.argmax(1)] * unmet.any(1)
    items = np.column_stack([events["item"], negatives])
    return ClickSample(queries, items, events["weight"] > 0, events["rating"], counts, rng.choice(known, _NEGATIVES))


@torch.no_grad()
def score_clicks(
    model: Model, negatives: Negatives, timelines: Timelines, sample: ClickSample, rows: Array
) -> ClickScores:
    """The model's log odds. `timelines` has the sample's users and memories; `rows` gives its items' rows."""
    asked = sample.queries
    numbers = {name: number for number, name in enumerate(timelines.users)}
    user = np.array([numbers[asked.timelines.users[one]] for one in asked.user], np.int64)
    queries = Queries(timelines, user, timelines.before(user, asked.now), asked.now)
    click, like = np.zeros(sample.items.shape), np.zeros(len(user))
    for start in range(0, len(user), _EVENTS_AT_ONCE):
        part = slice(start, start + _EVENTS_AT_ONCE)
        interests = model.encode(model.histories(queries[part]))
        odds = log_odds(model, interests, model.tensor(rows[sample.items[part]]), model.tensor(rows[sample.negatives]))
        click[part], like[part] = odds[..., CLICK].cpu().numpy(), odds[:, 0, LIKE].cpu().numpy()
    return ClickScores(click + negatives.log_popularity(sample.counts[sample.items]), like)


def click_metrics(
    click_samples: list[ClickSample], answers: list[ClickScores], least_liked: float | None
) -> dict[str, float]:
    """Each window's figures, weighted by its events. A figure is left out if no window has both labels."""
    found: dict[str, list[tuple[float, int]]] = {}
    for sample, given in zip(click_samples, answers, strict=True):
        paired = given.click[sample.clicked & (sample.items[:, 1] > 0)]
        tests = {"click": (paired.ravel(), np.tile([True, False], len(paired)))}
        if least_liked is not None:
            rated = ~np.isnan(sample.ratings)
            tests["rating"] = given.like[rated], sample.ratings[rated].astype(np.float64) >= least_liked
        for name, (scores, labels) in tests.items():
            if labels.any() and not labels.all():
                for metric in (auc, accuracy):
                    found.setdefault(f"{name}_{metric.__name__}", []).append((metric(scores, labels), len(labels)))
    return {name: sum(v * n for v, n in each) / sum(n for _, n in each) for name, each in found.items()}


def auc(scores: Array, labels: Array) -> float:
    """The chance that a positive scores above a negative, a tie counting half."""
    negatives, positives = np.sort(scores[~labels]), scores[labels]
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / (2 * len(negatives)))


def accuracy(scores: Array, labels: Array) -> float:
    """As many are called positive as there are, so a count needs no threshold. Ties share their places."""
    cut = np.sort(scores)[-labels.sum()]
    above, tied = scores > cut, scores == cut
    called = above + tied * (labels.sum() - above.sum()) / tied.sum()
    return float(np.where(labels, called, 1 - called).mean())
