"""Training RecTools' sequence networks, from nothing for every window.

Without a GPU only the first window's network starts from nothing, and each later one goes on from the one before.

The layers and the positional encoding are RecTools'. The loop is not, because `fit` builds its batches in Python and
would allow a small part of these trainings. This one draws batches on the device and, with CUDA, replays each
training's step as a graph on a stream of its own, so that many small trainings share a GPU.

It also learns more from a log than `fit` does. It uses all of a long history, not only its end. Half of the sampled
softmax's negatives are drawn by popularity, with the log Q correction. It ends with some steps on ever newer events,
and each of those stages is a variant.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched

import torch
from protocol import Answer, Log, Search, Settings, Shortlist, Window
from rectools.models.nn.transformers.net_blocks import LearnableInversePositionalEncoding
from torch import Tensor, nn
from torch.nn import functional

SPACE = {
    "epochs": [3, 8, 20, 50, 120],
    "factors": [64, 128, 256],
    "dropout": [0.1, 0.3, 0.5],
    "length": [5, 10, 20, 50, 100],
    "learning_rate": [0.001, 0.003],
    "half_life": [0.5, 2, 8, 1000],  # Of the training events, in windows.
    "target": ["moment", "next", "window"],  # One of the items at the next later time, the next item, or a later one.
}
CPU_SPACE = {"epochs": [8, 20, 50], "half_life": [8, 1000], "target": ["moment", "next"]}
SPARSE_CPU_SPACE = {"epochs": [8, 20], "half_life": [8, 1000], "target": ["moment", "next"]}
START = {
    "epochs": 20,
    "factors": 64,
    "dropout": 0.3,
    "length": 50,
    "learning_rate": 0.003,
    "half_life": 1000,
    "target": "next",
}
BLOCKS, HEADS, NEGATIVES = 2, 2, 512
BATCH_EVENTS = 6400
MOST_STEPS = 6000
FINISHES = (4, 1, 0.25)
"""The half-lives of the last stages, in windows."""
TRAININGS_AT_ONCE = 16
FURTHER_SHARE = 0.1
"""The share of its epochs that a network is given to go on with."""


@dataclass(frozen=True)
class Architecture:
    layers: Callable[[Settings], nn.Module]
    temperature: float | None
    """With one, scores are cosines divided by it. Without, they are dot products."""


class Network(nn.Module):
    """The same computation as RecTools' TransformerTorchBackbone, which would read every item's row at each step."""

    def __init__(self, architecture: Architecture, settings: Settings, items: int) -> None:
        super().__init__()
        length, factors, self.temperature = settings["length"], settings["factors"], architecture.temperature
        self.items = nn.Parameter(torch.empty(items, factors))
        self.positions = LearnableInversePositionalEncoding(True, length, factors, bool(self.temperature))
        self.dropout, self.layers = nn.Dropout(settings["dropout"]), architecture.layers(settings)
        self.future = ~torch.ones(length, length, dtype=torch.bool).tril()
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_normal_(parameter)

    def encode(self, items: Tensor, vectors: Tensor, seconds: Tensor) -> Tensor:
        """[B, L, D] from [B, L] items, their vectors, and [B, L + 1] times that end with the time to predict for."""
        real, batch = (items != 0)[..., None], {"x": items, "unix_ts": seconds}
        states = self.layers(self.dropout(self.positions(vectors * real)), real, self.future, None, batch=batch)
        return functional.normalize(states, dim=-1) / self.temperature if self.temperature else states

    def outputs(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors, dim=-1) if self.temperature else vectors


class Training:
    """One network, on the events before one window."""

    def __init__(self, architecture: Architecture, settings: Settings, window: Window, start: Network | None) -> None:
        self.settings, self.window, log = settings, window, window.log
        self.network = start or Network(architecture, settings, log.items)
        self.epochs = settings["epochs"] * (FURTHER_SHARE if start else 1)
        self.unfinished: Network | None = None
        self.sequences = BATCH_EVENTS // settings["length"]
        past = (log.time < window.start).nonzero()[:, 0]
        self.user, self.item, self.time = log.user[past], log.item[past], log.time[past]
        self.first = torch.searchsorted(self.user, self.user)
        self.target_first, self.target_count = self._targets(settings["target"], log.length)
        self.known = torch.bincount(self.item, minlength=log.items) > 0
        self.rate, self.half_life = torch.tensor(0.0), torch.tensor(1.0)
        self.end_odds, self.item_odds = torch.zeros(len(past), dtype=torch.float64), torch.zeros(log.items)
        self.log_odds = torch.zeros(log.items)
        cuda = self.rate.is_cuda
        self.optimiser = torch.optim.Adam(
            self.network.parameters(), self.rate, betas=(0.9, 0.98), fused=cuda, capturable=cuda
        )
        self.stream, self.graph = torch.cuda.Stream() if cuda else None, None

    def _targets(self, kind: str, window_length: int) -> tuple[Tensor, Tensor]:
        """For each event, the range of the events from which its target is drawn."""
        times, rank = self.time.unique(return_inverse=True)
        keys, stop = self.user << 32 | rank, torch.searchsorted(self.user, self.user, right=True)
        first = torch.arange(1, len(keys) + 1) if kind == "next" else torch.searchsorted(keys, keys, right=True)
        reach = self.time[first.clamp(max=len(keys) - 1)] + (window_length if kind == "window" else 1)
        end = torch.searchsorted(keys, self.user << 32 | torch.searchsorted(times, reach))
        count = torch.ones_like(first) if kind == "next" else (end - first).clamp(max=100)
        return first.clamp(max=len(keys) - 1), count * (first < stop)

    def focus(self, half_life: float) -> float:
        """Weight the targets by their age from now on. Returns the steps of an epoch."""
        log = self.window.log
        self.half_life.fill_(half_life * log.length)
        weights = torch.exp2((self.time[self.target_first] - self.window.start) / self.half_life)
        # A sequence ends at a user's last event with a target, or, once in `length` times, at any other.
        usable = self.target_count > 0
        last = ~functional.pad(usable[1:] & (self.user.diff() == 0), (0, 1))
        odds = (weights * usable * torch.where(last, 1, 1 / self.settings["length"])).double().cumsum(0)
        self.end_odds.copy_(odds / odds[-1])
        self.counts = log.counts(log.weights(self.window.start, half_life))
        mixed = self.counts / self.counts.sum() + self.known / self.known.sum()
        self.item_odds.copy_(mixed.cumsum(0) / mixed.sum())
        # An unknown item that is drawn through a rounding error gets no weight.
        self.log_odds.copy_(mixed.log().masked_fill(~self.known, 50))
        return float(odds[-1]) / self.sequences

    def step(self) -> None:
        network, length = self.network, self.settings["length"]
        ends = torch.searchsorted(self.end_odds, torch.rand(self.sequences, dtype=torch.float64))[:, None]
        place = ends + torch.arange(1 - length, 1)  # [B, L]
        real, place = place >= self.first[ends], torch.maximum(place, self.first[ends])
        count, following = self.target_count[place], self.target_first[place]
        targets = self.item[following + (torch.rand(place.shape) * 0.9999 * count).long()].flatten()
        times = torch.cat([self.time[place], self.time[following[:, -1:]]], 1)
        age = (self.time[following] - times[:, -1:]).clamp(max=0)
        weights = (real * (count > 0) * torch.exp2(age / self.half_life)).flatten()
        negatives = torch.searchsorted(self.item_odds, torch.rand(NEGATIVES)).clamp(max=len(self.known) - 1)

        items = self.item[place] * real
        vectors = network.items.index_select(0, torch.cat([self.item[place].flatten(), targets, negatives]))
        inputs, outputs = vectors.split([len(targets), len(targets) + NEGATIVES])
        states = network.encode(items, inputs.view(*place.shape, -1), times // 1_000_000).flatten(0, 1)  # [B L, D]
        right, wrong = network.outputs(outputs).split([len(targets), NEGATIVES])
        right = (states * right).sum(1) - self.log_odds[targets]
        wrong = torch.addmm(-self.log_odds[negatives], states, wrong.T).logsumexp(1)
        loss = (functional.softplus(wrong - right) * weights).sum() / weights.sum()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    def capture(self) -> None:
        """Record the step as a CUDA graph. The learning rate is still 0, so the trial step changes no weight."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self.step()
            self.optimiser.zero_grad()
            self.graph = torch.cuda.CUDAGraph()
            self.graph.capture_begin()
            self.step()
            self.graph.capture_end()

    def run(self, steps: int, peak: float) -> Iterator[bool]:
        """Take a step for each element. The learning rate rises for a twentieth of them, and then falls to 0."""
        for number in range(steps):
            rate = peak * min(20 * (number + 1) / steps, 1, 2 * (1 - number / steps))
            if self.graph:
                with torch.cuda.stream(self.stream):
                    self.rate.fill_(rate)
                    self.graph.replay()
            else:
                self.rate.fill_(rate)
                self.step()
            yield True

    @torch.no_grad()
    def shortlist(self) -> Shortlist:
        """Items that the network has not learned are left out of a history, as in RecTools."""
        window, log, network, length = self.window, self.window.log, self.network, self.settings["length"]
        learned = self.known[log.item]
        before = functional.pad(learned.cumsum(0), (1, 0))
        first, place = before[window.first][:, None], before[window.stop][:, None] + torch.arange(-length, 0)
        position = learned.nonzero()[:, 0][torch.maximum(place, first).clamp(max=int(before[-1]) - 1)]
        items = log.item[position] * (place >= first)
        # A list for the next window is made for the middle of that window.
        moment = window.time + (window.horizon == 0) * (log.length // 2)
        times = torch.cat([log.time[position], moment[:, None]], 1)
        states = network.eval().encode(items, network.items[items], times // 1_000_000)[:, -1]
        network.train()
        scores = (states @ network.outputs(network.items).T).masked_fill_(~self.known, -torch.inf).softmax(1)
        return window.shortlist(scores * (items[:, -1:] != 0), self.counts)


def run_together(runs: list[Iterator[bool]]) -> None:
    synchronize = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    synchronize()
    while runs := [run for run in runs if next(run, False)]:
        pass
    synchronize()


def train(trainings: list[Training]) -> dict[str, list[Shortlist]]:
    """By stage, each training's shortlist."""
    torch.cuda.empty_cache()  # The memory of earlier graphs cannot be freed while another is recorded.
    runs = []
    for one in trainings:
        steps = math.ceil(one.focus(one.settings["half_life"]) * one.epochs)
        runs.append(one.run(min(max(steps, 50), MOST_STEPS), one.settings["learning_rate"]))
        if one.stream:
            one.capture()
    run_together(runs)
    found = {"": [one.shortlist() for one in trainings]}
    for one in trainings:
        one.unfinished = None if one.stream else copy.deepcopy(one.network)
    for half_life in FINISHES:
        epochs = [one.focus(min(half_life, one.settings["half_life"])) for one in trainings]
        run_together(
            [
                one.run(min(max(math.ceil(4 * epoch), 15), 100), one.settings["learning_rate"] / 2)
                for one, epoch in zip(trainings, epochs, strict=True)
            ]
        )
        found[f", finished at half-life {half_life}"] = [one.shortlist() for one in trainings]
    return found


def answer_in_turn(architecture: Architecture, settings: Settings, windows: list[Window]) -> Answer:
    found, network = {}, None
    for window in windows:
        training = Training(architecture, settings, window, network)
        for stage, shortlists in train([training]).items():
            found.setdefault(stage, []).extend(shortlists)
        network = training.unfinished
    return found


def answer(architecture: Architecture, several: list[Settings], windows: list[Window]) -> Iterator[Answer]:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    if not torch.cuda.is_available():
        yield from (answer_in_turn(architecture, settings, windows) for settings in several)
        return
    for group in batched(several, max(1, TRAININGS_AT_ONCE // len(windows))):  # noqa: B911
        found = train([Training(architecture, settings, window, None) for settings in group for window in windows])
        for first in range(0, len(group) * len(windows), len(windows)):
            yield {stage: shortlists[first : first + len(windows)] for stage, shortlists in found.items()}


def tune(architecture: Architecture, log: Log) -> list[Settings]:
    """One climb for both horizons together, on the last window. It starts from what suits the log's shape.

    Where that window has few users and the log is cheap to learn, all the windows count. Without a GPU it takes one
    step in a few settings, and keeps the best for the next event.
    """
    windows = log.windows()
    users = log.user[log.time < windows[-1].start]
    start = dict(START)
    if len(users) < 25 * len(users.unique()):
        start["length"] = 10
    if len(users) > 1_000_000:
        start |= {"half_life": 8, "epochs": 8}
    if not torch.cuda.is_available():
        sparse = start["length"] < START["length"]  # Such a log overfits sooner.
        search = Search(partial(answer, architecture), windows[-1:], SPARSE_CPU_SPACE if sparse else CPU_SPACE)
        search.climb(start | {"epochs": 8} if sparse else start, 1)
        return [search.best(1)]
    small = len(users) < 100_000 and (windows[-1].horizon == 0).sum() < 500
    search = Search(partial(answer, architecture), windows if small else windows[-1:], SPACE)
    search.climb(start, 3)
    return [search.best(0), search.best(1)]
