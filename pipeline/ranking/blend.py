"""The blend: a tiny network that ranks candidates by their features.

It is fitted to queries that were scored before the model had learned from them, so it trusts the model as
far as the model holds out of sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.arrays import Array
from pipeline.optimiser import Adam
from pipeline.ranking.candidates import COVISITS, FEATURES, MODEL, OWN, PRIOR, Candidates
from pipeline.tables import Tables

_HIDDEN = 32
_WEIGHTS = ("blend.linear", "blend.hidden", "blend.bias", "blend.output")
_QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class Outcomes:
    """Queries whose candidates held a target."""

    features: Array  # [Q, C, FEATURES], half precision
    real: Array  # [Q, C]
    gain: Array  # [Q, C]: what showing the candidate would have added to the query's recall

    @classmethod
    def of(cls, candidates: Candidates, gain: Array) -> Outcomes:
        hit = gain.any(1)
        return cls(
            torch.from_numpy(candidates.features[hit]).half().numpy(),
            candidates.items[hit] > 0,
            gain[hit].astype(np.float32),
        )


class Blend:
    def __init__(self, tables: Tables, rng: np.random.Generator) -> None:
        # Until there is something to fit to, a plain sum that is sensible on any log.
        linear = np.zeros(FEATURES)
        linear[[PRIOR, COVISITS, COVISITS + 1, OWN + 2, MODEL]] = 0.8, 0.3, 0.3, 1.0, 0.4
        start = {
            "blend.linear": linear,
            "blend.hidden": rng.normal(0, FEATURES**-0.5, (FEATURES, _HIDDEN)),
            "blend.bias": np.zeros(_HIDDEN),
            "blend.output": np.zeros(_HIDDEN),
            "blend.mean": np.zeros(FEATURES),
            "blend.scale": np.ones(FEATURES),
            "blend.range": np.array([[np.inf], [-np.inf]]).clip(-1e4, 1e4).repeat(FEATURES, 1),
            "blend.queries": np.zeros(1),
        }
        self._whole = tables.whole
        self._whole |= {name: array.astype(np.float32) for name, array in start.items()}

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
        step = max(1, len(features) // 500)
        sample = features[::step][real[::step]].float()
        low, high = self._whole["blend.range"]
        low, high = np.minimum(low, sample.amin(0).numpy()), np.maximum(high, sample.amax(0).numpy())
        self._whole["blend.range"] = np.stack([low, high])
        if self.queries < 200:
            self._whole["blend.mean"] = sample.mean(0).numpy()
            self._whole["blend.scale"] = 1 / sample.std(0, correction=0).clamp(min=0.25).numpy()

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


def _stack(parts: list[Array]) -> Tensor:
    """Join along the queries, padding the candidates to one width."""
    joined = np.zeros((sum(map(len, parts)), max(part.shape[1] for part in parts), *parts[0].shape[2:]), parts[0].dtype)
    for start, part in zip(np.cumsum([0, *map(len, parts)]), parts, strict=False):
        joined[start : start + len(part), : part.shape[1]] = part
    return torch.from_numpy(joined)
