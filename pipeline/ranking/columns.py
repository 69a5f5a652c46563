"""From the names of features to the columns of a matrix, in the order that one blend expects them."""

from collections.abc import Sequence

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.errors import FormatError
from freshrec.pipeline.ranking.features import FEATURE_GROUPS
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs


def registered_features(carts: bool = True) -> dict[str, float]:
    """The full name of every feature, with its initial weight. Without `carts`, of those that every blend takes."""
    return {
        f"{key}.{name}": group.initial_weights.get(name, 0.0)
        for key, group in FEATURE_GROUPS.items()
        for name in group.names
        if carts or not group.carts_only
    }


class FeatureColumns:
    """Computes the named features and no others, so a feature that is added later changes no stored blend."""

    def __init__(self, names: Sequence[str]) -> None:
        if unknown := set(names) - registered_features().keys():
            raise FormatError.newer(f"The blend's feature {min(unknown)}")
        self.names, columns = list(names), {name: column for column, name in enumerate(names)}
        self.groups: dict[FeatureGroup, slice | list[int]] = {}
        """The columns of each group that has any: a slice where they are all there, in order."""
        self._used: dict[FeatureGroup, list[int]] = {}
        for key, group in FEATURE_GROUPS.items():
            used = [place for place, name in enumerate(group.names) if f"{key}.{name}" in columns]
            if own := [columns[f"{key}.{group.names[place]}"] for place in used]:
                span = range(own[0], own[0] + len(group.names))
                self.groups[group] = slice(span.start, span.stop) if own == list(span) else own
                self._used[group] = used
        self.with_reasons = [group for group in self.groups if group.reason]
        self.reason_numbers = np.full(len(names), len(self.with_reasons))
        """For each column, its group's place among those, or their count if it has no reason."""
        for number, group in enumerate(self.with_reasons):
            self.reason_numbers[self.groups[group]] = number

    def compute(self, inputs: FeatureInputs) -> Array:
        """[Q, C, names]. In memory each feature's values are together."""
        features = np.zeros((len(self.names), *inputs.items.shape), np.float32)
        for group, columns in self.groups.items():
            if isinstance(columns, slice):
                group.compute(inputs, features[columns])
            else:
                group.compute(inputs, whole := np.zeros((len(group.names), *inputs.items.shape), np.float32))
                features[columns] = whole[self._used[group]]
        return features.transpose(1, 2, 0)
