"""The blend: a tiny network that ranks candidates by their features.

It is fitted to queries that were scored before the model had learned from them, so it trusts the model as
far as the model holds out of sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import is_
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from freshrec.pipeline.data.arrays import Array, draw
from freshrec.pipeline.data.kernels import Floats2, Longs1, floats, kernel
from freshrec.pipeline.data.tables import Prefixed, Tables, from_json_array, to_json_array
from freshrec.pipeline.models.base import MASKED
from freshrec.pipeline.ranking.columns import registered_features
from freshrec.pipeline.updates.optimiser import Adam

_HIDDEN = 32
_WEIGHTS = ("linear", "hidden", "bias", "output")
_MEASURES = ("mean", "scale", "range")
_QUERIES_AT_ONCE = 64
_SCORED_AT_ONCE = 1200
"""The candidates whose inputs and units fit the processor's cache."""
_SAMPLE = 56
_REMEMBERED = 4000
"""The queries of earlier fits that count against a new window's."""
# A few hundred queries would overfit even so small a network, so each fit drops units and holds the weights back.
_DROPOUT, _HIDDEN_PENALTY, _LINEAR_PENALTY = 0.3, 8, 30


@dataclass(frozen=True)
class Outcomes:
    """Queries whose candidates held a target, each with a sample of those candidates."""

    features: Array  # [Q, C, F], half precision
    log_weight: Array  # [Q, C]: the log of how many candidates each one stands for; MASKED for padding
    gain: Array  # [Q, C]: what showing the candidates that it stands for would have added to the query's recall

    @classmethod
    def of(cls, items: Array, scores: Array, features: Array, gain: Array) -> Outcomes:
        """Priority sampling (Duffield et al.) keeps every sum unbiased. It favours targets and high scores."""
        hit = np.flatnonzero(gain.any(1))
        items, gain, scores = items[hit], gain[hit], np.where(items > 0, scores, MASKED)[hit]
        size = np.exp(np.maximum((scores - scores.max(1, keepdims=True)) / 2, -8))
        size += (gain > 0) * size.sum(1, keepdims=True) / (gain > 0).sum(1, keepdims=True)
        priority = (items > 0) * size / (1 - draw(items, items.sum(1, keepdims=True)))
        order = np.argsort(-priority, 1)
        kept = np.arange(len(hit))[:, None], order[:, :_SAMPLE]
        bar = priority[kept[0], order[:, _SAMPLE : _SAMPLE + 1]].sum(1, keepdims=True)
        weight = np.maximum(1, bar / size[kept])
        return cls(
            torch.from_numpy(features[hit[:, None], kept[1]]).half().numpy(),
            np.where(items[kept] > 0, np.log(weight), MASKED).astype(np.float32),
            (gain[kept] * weight).astype(np.float32),
        )


class _Network(NamedTuple):
    """The weights as they are applied to raw features. The hidden layer reads only the V features that vary."""

    linear: Tensor  # [F]
    varying: Array  # [V]
    limits: Array  # [2, F]
    hidden: Tensor  # [H, V + 1], with the bias last

    def units(self, planes: Array, start: int, stop: int) -> Tensor:
        """[H, n] for some columns of the features [F, N]."""
        return (self.hidden @ torch.from_numpy(_inputs(planes, start, stop, self.varying, self.limits))).relu_()


@kernel
def _inputs(planes: Floats2, start: int, stop: int, varying: Longs1, limits: Floats2) -> Array:
    """The network is not trusted outside the values that it has met. The last row is of ones."""
    inputs = np.empty((len(varying) + 1, min(stop, planes.shape[1]) - start), np.float32)
    for row, feature in enumerate(varying):
        values, low, high = planes[feature, start:stop], limits[0, feature], limits[1, feature]
        for n in range(len(values)):
            inputs[row, n] = low if values[n] < low else high if values[n] > high else values[n]
    for n in range(inputs.shape[1]):
        inputs[len(varying), n] = 1
    return inputs


class Blend:
    """Until it has been fitted it is a plain sum, with the features' initial weights."""

    def __init__(self, tables: Tables, rng: np.random.Generator, carts: bool = False) -> None:
        initial = registered_features(carts)
        start = _for_features(
            np.array([*initial.values()]), rng.normal(0, len(initial) ** -0.5, (len(initial), _HIDDEN))
        )
        start |= {"bias": np.zeros(_HIDDEN), "output": np.zeros(_HIDDEN), "queries": np.zeros(1)}
        self._arrays, self._carts = Prefixed(tables.whole, "cart_blend." if carts else "blend."), carts
        self._arrays.update({name: array.astype(np.float32) for name, array in start.items()})
        self._arrays["features"] = to_json_array(list(initial))
        self._ready: tuple[list[Array], _Network, Tensor] | None = None
        """The arrays that `score` last used, and what it made of them."""

    @property
    def features(self) -> list[str]:
        """The names of its inputs, in order."""
        return list(from_json_array(self._arrays["features"]))

    def add_new_features(self) -> None:
        """Take in the registered features that it lacks. If it has been fitted, they count from its next fit on."""
        known, initial = self.features, registered_features(self._carts)
        if new := [name for name in initial if name not in known]:
            linear = np.array([0 if self.queries else initial[name] for name in new])
            hidden = np.random.default_rng(0).normal(0, (not known) * len(new) ** -0.5, (len(new), _HIDDEN))
            for name, array in _for_features(linear, hidden).items():
                axis = 1 if name == "range" else 0
                self._arrays[name] = np.concatenate([self._arrays[name], array], axis, dtype=np.float32)
            self._arrays["features"] = to_json_array(known + new)

    @property
    def queries(self) -> int:
        """How many it has been fitted to."""
        return int(self._arrays["queries"][0])

    def score(self, features: Array) -> Array:
        """[Q, C] from features [Q, C, F]. It is fastest if each feature's values are together in memory."""
        arrays = [self._arrays[name] for name in (*_WEIGHTS, *_MEASURES)]
        if self._ready is None or not all(map(is_, arrays, self._ready[0], strict=True)):
            linear, hidden, bias, output = map(torch.from_numpy, arrays[: len(_WEIGHTS)])
            self._ready = arrays, self._network(linear, hidden, bias), output
        _, network, output = self._ready
        planes = floats(features.reshape(-1, features.shape[2]).T)
        scores = network.linear @ torch.from_numpy(planes)
        for start in range(0, len(scores) if self.queries else 0, _SCORED_AT_ONCE):
            stop = start + _SCORED_AT_ONCE
            scores[start:stop].addmv_(network.units(planes, start, stop).T, output)
        return scores.numpy().reshape(features.shape[:2])

    def fit(self, outcomes: Sequence[Outcomes], rng: np.random.Generator) -> None:
        """Go on from the present weights, by a softmax over each query's candidates."""
        if not (count := sum(len(part.gain) for part in outcomes)):
            return
        features, log_weight, gain = (
            _stack([getattr(part, name) for part in outcomes], padding)
            for name, padding in (("features", 0), ("log_weight", MASKED), ("gain", 0))
        )
        self._measure(features, log_weight > MASKED)
        by_feature = features.permute(2, 0, 1).contiguous()
        # The more it has seen, the less one window may move it.
        seen = count + min(self.queries, _REMEMBERED)
        epochs, rate = round(2 + 8 * count / seen), 0.002 + 0.008 * (count / seen) ** 2
        weights = [torch.tensor(self._arrays[name], requires_grad=True) for name in _WEIGHTS]
        linear, hidden, bias, output = weights
        optimiser, registered = Adam(weights, rate), registered_features()
        initial = torch.tensor([registered[name] for name in self.features])
        parts = -(-count // _QUERIES_AT_ONCE)
        steps = [part for _ in range(epochs) for part in np.array_split(rng.permutation(count), parts)]
        for number, step in enumerate(steps):
            optimiser.rate = rate * min(1, 2 * (1 - number / len(steps))) * len(step) / _QUERIES_AT_ONCE
            rows = torch.from_numpy(step)
            kept = torch.from_numpy(rng.random((len(step), _HIDDEN), np.float32) >= _DROPOUT) / (1 - _DROPOUT)
            network, planes = self._network(linear, hidden, bias), by_feature.index_select(1, rows).float()
            units = network.units(planes.flatten(1).numpy(), 0, planes[0].numel()).view(_HIDDEN, *planes.shape[1:])
            scores = torch.tensordot(linear, planes, 1) + (units * (output * kept).T[..., None]).sum(0)
            log_chances = scores - (scores + log_weight[rows]).logsumexp(1, keepdim=True)
            penalty = _HIDDEN_PENALTY * (hidden.square().sum() + output.square().sum())
            penalty = penalty + _LINEAR_PENALTY * (linear - initial).square().sum()
            torch.autograd.backward(penalty / seen - (log_chances * gain[rows]).sum() / len(step))
            optimiser.step()
        self._arrays.update({name: weight.detach().numpy() for name, weight in zip(_WEIGHTS, weights, strict=True)})
        self._arrays["queries"] = self._arrays["queries"] + count

    def _measure(self, features: Tensor, real: Tensor) -> None:
        """Widen each feature's range. Its mean and scale are set while the blend is young, or the feature new."""
        step = max(1, len(features) // 500)
        sample = features[::step][real[::step]].float()
        low, high = self._arrays["range"]
        unsettled = (low >= high) | (self.queries < 200)
        low, high = np.minimum(low, sample.amin(0).numpy()), np.maximum(high, sample.amax(0).numpy())
        self._arrays["range"] = np.stack([low, high])
        if unsettled.any():
            mean, scale = sample.mean(0).numpy(), 1 / sample.std(0, correction=0).clamp(min=0.25).numpy()
            self._arrays["mean"] = np.where(unsettled, mean, self._arrays["mean"])
            self._arrays["scale"] = np.where(unsettled, scale, self._arrays["scale"])

    def _network(self, linear: Tensor, hidden: Tensor, bias: Tensor) -> _Network:
        mean, scale, (low, high) = (torch.from_numpy(self._arrays[name]) for name in _MEASURES)
        hidden, varies = scale[:, None] * hidden, low < high
        bias, varying = bias + (high * ~varies - mean) @ hidden, varies.nonzero().flatten()
        layer = torch.cat([hidden[varying], bias[None]]).T
        return _Network(linear, varying.numpy(), floats(self._arrays["range"]), layer)


def _for_features(linear: Array, hidden: Array) -> dict[str, Array]:
    """The arrays that have an entry for each feature, as they are before any fit. The range starts empty."""
    return {
        "linear": linear,
        "hidden": hidden,
        "mean": np.zeros(len(linear)),
        "scale": np.ones(len(linear)),
        "range": np.array([[1e4], [-1e4]]).repeat(len(linear), 1),
    }


def _stack(parts: list[Array], padding: float) -> Tensor:
    """Join along the queries, padding the candidates to one width."""
    shape = sum(map(len, parts)), max(part.shape[1] for part in parts), *parts[0].shape[2:]
    joined = np.full(shape, padding, parts[0].dtype)
    for start, part in zip(np.cumsum([0, *map(len, parts)]), parts, strict=False):
        joined[start : start + len(part), : part.shape[1]] = part
    return torch.from_numpy(joined)
