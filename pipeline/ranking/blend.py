"""The blend: a tiny network that ranks candidates by their features.

It is fitted to queries that were scored before the model had learned from them, so it trusts the model as
far as the model holds out of sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Tables, from_json_array, to_json_array
from freshrec.pipeline.ranking.columns import registered_features
from freshrec.pipeline.updates.optimiser import Adam

_HIDDEN = 32
_WEIGHTS = ("blend.linear", "blend.hidden", "blend.bias", "blend.output")
_QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class Outcomes:
    """Queries whose candidates held a target."""

    features: Array  # [Q, C, F], half precision
    real: Array  # [Q, C]
    gain: Array  # [Q, C]: what showing the candidate would have added to the query's recall

    @classmethod
    def of(cls, items: Array, features: Array, gain: Array) -> Outcomes:
        hit = gain.any(1)
        return cls(torch.from_numpy(features[hit]).half().numpy(), items[hit] > 0, gain[hit].astype(np.float32))


class Blend:
    """Until it has been fitted it is a plain sum, with the features' initial weights."""

    def __init__(self, tables: Tables, rng: np.random.Generator) -> None:
        initial = registered_features()
        start = _for_features(
            np.array([*initial.values()]), rng.normal(0, len(initial) ** -0.5, (len(initial), _HIDDEN))
        )
        start |= {"blend.bias": np.zeros(_HIDDEN), "blend.output": np.zeros(_HIDDEN), "blend.queries": np.zeros(1)}
        self._whole = tables.whole
        self._whole |= {name: array.astype(np.float32) for name, array in start.items()}
        self._whole["blend.features"] = to_json_array(list(initial))

    @property
    def features(self) -> list[str]:
        """The names of its inputs, in order."""
        return list(from_json_array(self._whole["blend.features"]))

    def add_new_features(self) -> None:
        """Take in the registered features that it lacks. They change no score until it is fitted again."""
        known = self.features
        if new := [name for name in registered_features() if name not in known]:
            for name, array in _for_features(np.zeros(len(new)), np.zeros((len(new), _HIDDEN))).items():
                axis = 1 if name == "blend.range" else 0
                self._whole[name] = np.concatenate([self._whole[name], array], axis, dtype=np.float32)
            self._whole["blend.features"] = to_json_array(known + new)

    @property
    def queries(self) -> int:
        """How many it has been fitted to."""
        return int(self._whole["blend.queries"][0])

    @torch.no_grad()
    def score(self, features: Array) -> Array:
        weights = [torch.from_numpy(self._whole[name]) for name in _WEIGHTS]
        return self._forward(weights, torch.from_numpy(features)).numpy()

    def fit(self, outcomes: Sequence[Outcomes], rng: np.random.Generator) -> None:
        """Go on from the present weights, by a softmax over each query's candidates."""
        if not (count := sum(len(part.gain) for part in outcomes)):
            return
        features, real, gain = (
            _stack([getattr(part, name) for part in outcomes]) for name in ("features", "real", "gain")
        )
        self._measure(features, real)
        # The more it has seen, the less one window may move it.
        share = count / (count + min(self.queries, 4000))
        epochs, rate = round(2 + 8 * share), 0.002 + 0.008 * share**2
        weights = [torch.tensor(self._whole[name], requires_grad=True) for name in _WEIGHTS]
        optimiser = Adam(weights, rate, decay=0.05)
        parts = -(-count // _QUERIES_AT_ONCE)
        steps = [part for _ in range(epochs) for part in np.array_split(rng.permutation(count), parts)]
        for number, step in enumerate(steps):
            optimiser.rate = rate * min(1, 2 * (1 - number / len(steps))) * len(step) / _QUERIES_AT_ONCE
            rows = torch.from_numpy(step)
            scores = self._forward(weights, features.index_select(0, rows).float()).masked_fill(~real[rows], -1e9)
            torch.autograd.backward(-(scores.log_softmax(1) * gain[rows]).sum() / len(step))
            optimiser.step()
        self._whole |= {name: weight.detach().numpy() for name, weight in zip(_WEIGHTS, weights, strict=True)}
        self._whole["blend.queries"] = self._whole["blend.queries"] + count

    def _measure(self, features: Tensor, real: Tensor) -> None:
        """Widen each feature's range. Its mean and scale are set while the blend is young, or the feature new."""
        step = max(1, len(features) // 500)
        sample = features[::step][real[::step]].float()
        low, high = self._whole["blend.range"]
        unsettled = (low > high) | (self.queries < 200)
        low, high = np.minimum(low, sample.amin(0).numpy()), np.maximum(high, sample.amax(0).numpy())
        self._whole["blend.range"] = np.stack([low, high])
        if unsettled.any():
            mean, scale = sample.mean(0).numpy(), 1 / sample.std(0, correction=0).clamp(min=0.25).numpy()
            self._whole["blend.mean"] = np.where(unsettled, mean, self._whole["blend.mean"])
            self._whole["blend.scale"] = np.where(unsettled, scale, self._whole["blend.scale"])

    def _forward(self, weights: list[Tensor], features: Tensor) -> Tensor:
        linear, hidden, bias, output = weights
        if not self.queries and not torch.is_grad_enabled():
            return features @ linear
        mean, scale, limits = (torch.from_numpy(self._whole[f"blend.{name}"]) for name in ("mean", "scale", "range"))
        # The network is not trusted outside the values that it has met.
        flat = features.flatten(0, 1)
        hidden = scale[:, None] * hidden
        units = torch.addmm(bias - mean @ hidden, flat.clamp(limits[0], limits[1]), hidden).relu_()
        return (flat @ linear + units @ output).view(features.shape[:2])


def _for_features(linear: Array, hidden: Array) -> dict[str, Array]:
    """The arrays that have an entry for each feature, as they are before any fit. The range starts empty."""
    return {
        "blend.linear": linear,
        "blend.hidden": hidden,
        "blend.mean": np.zeros(len(linear)),
        "blend.scale": np.ones(len(linear)),
        "blend.range": np.array([[1e4], [-1e4]]).repeat(len(linear), 1),
    }


def _stack(parts: list[Array]) -> Tensor:
    """Join along the queries, padding the candidates to one width."""
    joined = np.zeros((sum(map(len, parts)), max(part.shape[1] for part in parts), *parts[0].shape[2:]), parts[0].dtype)
    for start, part in zip(np.cumsum([0, *map(len, parts)]), parts, strict=False):
        joined[start : start + len(part), : part.shape[1]] = part
    return torch.from_numpy(joined)
