"""A log with a planted pattern, and small hand-written timelines, for the tests of models and update methods."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import torch

from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import EVENT, Timelines, interest_dtype
from freshrec.pipeline.models import MODELS
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import DAY, MINUTE, parse_moment

START = parse_moment("2024-01-01")
GROUPS, USERS, ITEMS, DAYS = 4, 80, 96, 7
SMALL = Settings(
    dimension=16, batch_size=64, negatives=32, base_epochs=6, epochs=2, queries=20, window="1d", history=12
)
D = 8


def group_of(name: str) -> int:
    return int(name[1:]) % GROUPS


def planted_log() -> pl.DataFrame:
    """Each user keeps to the items of one group, two a day. The last day brings a user and an item."""
    rng, rows = np.random.default_rng(0), []
    for user in range(USERS):
        items = rng.permutation(np.arange(user % GROUPS, ITEMS, GROUPS))[: 2 * DAYS]
        rows += [(user, item, n // 2 * DAY + (user + n % 2) * MINUTE) for n, item in enumerate(items)]
    last = (DAYS - 1) * DAY + 200 * MINUTE
    rows += [(USERS, item, last + item * MINUTE) for item in range(0, 6 * GROUPS, GROUPS)]
    rows += [(user, ITEMS, last) for user in range(0, USERS // 2, GROUPS)]
    user, item, time = (pl.col(name) for name in ("user", "item", "time"))
    return pl.DataFrame(np.array(rows), ["user", "item", "time"], orient="row").select(
        user_id=pl.format("u{}", user),
        item_id=pl.format("i{}", item),
        timestamp=START + time,
        rating=pl.when(item // 8 % 2 == 0).then(5.0).otherwise(1.0),
        domain=pl.when(item // GROUPS % 2 == 0).then(pl.lit("books")).otherwise(pl.lit("films")),
    )


def planted_graph() -> pl.DataFrame:
    """Three items in four are in the graph."""
    items = range(ITEMS * 3 // 4)
    tails = [f"e:{item % GROUPS}" for item in items]
    return pl.DataFrame({"head": [f"i{item}" for item in items], "relation": "genre", "tail": tails})


def random_model(name: str, **changes: object) -> Model:
    """A model of the items i1 to i20 and two domains, all of whose weights are drawn at random."""
    torch.manual_seed(0)
    tables = Tables()
    tables.vocabulary("items").add([f"i{row}" for row in range(1, 21)])
    tables.vocabulary("domains").add(["books", "films"])
    model = MODELS[name](tables, Settings(dimension=D, model=name, **changes)).eval()
    randomise(model)
    return model


def randomise(model: Model) -> None:
    rng = np.random.default_rng(0)
    for weight in model.parameters():
        weight.data = torch.from_numpy(rng.normal(0, 0.4, weight.shape)).float()
    for module in model.modules():
        if hasattr(module, "vocabulary"):
            rows = np.arange(1, len(module.vocabulary))
            module.vectors.write(rows, rng.normal(0, 0.6, (len(rows), module.vectors.data.shape[1])))
            module.squares.write(rows, 1.0)


def timelines_of(*users: Sequence[dict[str, float]]) -> Timelines:
    """Each event is a dict of EVENT's fields, with `minute` for its time."""
    flat = [event for user in users for event in user]
    events = np.zeros(len(flat), EVENT)
    for field, default in (("item", 0), ("session", 0), ("domain", 1), ("weight", 1), ("rating", np.nan)):
        events[field] = [event.get(field, default) for event in flat]
    events["time"] = [START + int(event["minute"]) * MINUTE for event in flat]
    memories = Ragged.from_blobs([b""] * len(users), interest_dtype(D))
    lengths = np.array([len(user) for user in users])
    return Timelines([f"u{n}" for n in range(len(users))], Ragged.from_lengths(lengths, events), memories)


def in_a_row(*items: int) -> list[dict[str, float]]:
    return [{"item": item, "minute": minute} for minute, item in enumerate(items)]


def everyone(model: Model, timelines: Timelines, minute: int = 10_000):
    """The model's input for each user at that minute."""
    return model.histories(timelines.as_of(np.arange(len(timelines.users)), START + minute * MINUTE))


def vector(table, row: int) -> torch.Tensor:
    return torch.from_numpy(table.vectors.data[row].copy())
