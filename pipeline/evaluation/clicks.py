"""AUC and accuracy of a model as it was before a window: on ratings, and against sampled negatives."""

from dataclasses import dataclass

import numpy as np
import torch

from pipeline.arrays import Array, spans
from pipeline.evaluation.scoring import Window
from pipeline.models.odds import CLICK, LIKE, log_odds
from pipeline.state import State
from pipeline.timelines import Queries, Timelines

EVENTS = 5000
"""Sampled from each window."""
_RIVALS = 128
_DRAWS = 16
_EVENTS_AT_ONCE = 512


@dataclass(frozen=True)
class Quiz:
    """Events of one window by users with an earlier one. Every contender is asked about the same."""

    queries: Queries
    items: Array  # [E, 2]: the event's item, and one that the user has not met; 0 if none was found
    clicked: Array  # [E]: false for an event that is only a low rating
    ratings: Array  # [E], NaN for none
    counts: Array
    """Of each item, before the window."""
    rivals: Array


@dataclass(frozen=True)
class Answers:
    """Higher is likelier."""

    click: Array  # [E, 2]
    like: Array  # [E]

    @classmethod
    def by_item(cls, quiz: Quiz, scores: Array) -> Answers:
        return cls(scores[quiz.items], scores[quiz.items[:, 0]])


def make_quiz(window: Window, counts: Array, seed: int) -> Quiz:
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
    return Quiz(queries, items, events["weight"] > 0, events["rating"], counts, rng.choice(known, _RIVALS))


@torch.no_grad()
def answer(state: State, timelines: Timelines, quiz: Quiz, rows: Array) -> Answers:
    """The model's log odds. `timelines` has the quiz's users and memories; `rows` gives its items' rows."""
    model, asked = state.model, quiz.queries
    numbers = {name: number for number, name in enumerate(timelines.users)}
    user = np.array([numbers[asked.timelines.users[one]] for one in asked.user], np.int64)
    queries = Queries(timelines, user, timelines.before(user, asked.now), asked.now)
    click, like = np.zeros(quiz.items.shape), np.zeros(len(user))
    for start in range(0, len(user), _EVENTS_AT_ONCE):
        part = slice(start, start + _EVENTS_AT_ONCE)
        interests = model.encode(model.histories(queries[part]))
        odds = log_odds(model, interests, model.tensor(rows[quiz.items[part]]), model.tensor(rows[quiz.rivals]))
        click[part], like[part] = odds[..., CLICK].cpu().numpy(), odds[:, 0, LIKE].cpu().numpy()
    if state.settings.ranker == "blend":
        # Under the blend a model learns what popularity leaves unexplained, so popularity is added back.
        click += np.log1p(quiz.counts[quiz.items])
    return Answers(click, like)


def grade(quizzes: list[Quiz], answers: list[Answers], least_liked: float | None) -> dict[str, float]:
    """Each window's figures, weighted by its events. A figure is left out if no window has both labels."""
    found: dict[str, list[tuple[float, int]]] = {}
    for quiz, given in zip(quizzes, answers, strict=True):
        paired = given.click[quiz.clicked & (quiz.items[:, 1] > 0)]
        tests = {"click": (paired.ravel(), np.tile([True, False], len(paired)))}
        if least_liked is not None:
            rated = ~np.isnan(quiz.ratings)
            tests["rating"] = given.like[rated], quiz.ratings[rated].astype(np.float64) >= least_liked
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
