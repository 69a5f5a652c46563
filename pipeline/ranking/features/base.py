"""What a feature group takes and gives."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from freshrec.pipeline.data.arrays import Array, distinct
from freshrec.pipeline.retrieval.candidates import Candidates
from freshrec.pipeline.retrieval.context import Context

type ItemDescriber = Callable[[Context, Array], Array]


class FeatureInputs:
    """A batch's context and candidates, with the work that several groups share."""

    def __init__(self, context: Context, candidates: Candidates) -> None:
        self.context, self.items, self.evidence = context, candidates.items, candidates.evidence
        both = np.concatenate([self.items, context.recent["item"]], 1)
        self.rows, self.places = distinct(both, len(context.signals.items))
        """The distinct items [U] among the candidates and the recent events, and the place [Q, C + L] of each."""
        self._described: dict[ItemDescriber, Array] = {}

    def described(self, describe: ItemDescriber) -> Array:
        """[U, n]: what `describe` says of the distinct items. It runs only once."""
        if describe not in self._described:
            self._described[describe] = describe(self.context, self.rows)
        return self._described[describe]


class FeatureGroup:
    """Some features that are computed together. A stored blend knows each as `group.name`, so never reuse a name."""

    names: ClassVar[tuple[str, ...]]
    initial_weights: ClassVar[Mapping[str, float]] = frozendict()
    """Their weights in the plain sum that ranks until a blend has been fitted."""
    reason: ClassVar[str | None] = None
    """What a user is told where larger values of these features are what lifts an item most."""
    carts_only: ClassVar[bool] = False
    """Whether only the blend for carts takes them in."""

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        """Write the features into `out` [names, Q, C], which holds zeros."""
        raise NotImplementedError

    def reasons(self, context: Context, items: Array) -> Array:
        """[Q, n]: the reason for each of these items. Override it to say more than `reason`."""
        return np.full(items.shape, self.reason, object)


class EvidenceFeatures(FeatureGroup):
    """The logs of what one candidate source gave with each candidate; zeros where it gave nothing."""

    source: ClassVar[str]
    scale: ClassVar[float]
    """Brings a typical sum near 1."""

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        if f"{self.source}.{self.names[0]}" in inputs.evidence:
            np.stack([inputs.evidence[f"{self.source}.{name}"] for name in self.names], out=out)
            out *= self.scale
            out += 1
            np.log(out, out=out)  # On most processors `log1p` has no vector instructions.
