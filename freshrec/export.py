"""Many users' lists, item and interest vectors, and the shelves' log, as a table or as a Parquet or CSV file."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import torch
from sqlalchemy import Connection

from freshrec.formatting import free_name
from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.progress import track
from freshrec.pipeline.serving.interests import births, encode_interests
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.store.lists import ITEM_SEPARATOR, all_lists
from freshrec.pipeline.store.merges import merged_until, with_owners

_USERS_AT_ONCE = 2048
_ITEMS_AT_ONCE = 100_000
_LIST = pl.Schema(
    {
        "user_id": pl.String(),
        "rank": pl.Int32(),
        "item_id": pl.String(),
        "score": pl.Float64(),
        "reason": pl.String(),
        "source": pl.String(),
    }
)
_FORMULA = r"^\s*[=+\-@]"
_NUMBER = r"^-?[0-9]+(\.[0-9]+)?$"

type Parts = Iterator[pl.DataFrame]


def export(conn: Connection, view: View, path: Path, what: str, request: Request) -> int:
    """Write from one version, a part at a time, and count the rows. The file appears whole or not at all."""
    if what not in _KINDS:
        raise FreshrecError(f"Cannot export {what!r}. Give one of {', '.join(_KINDS)}.")
    if what != "lists" and (given := request.model_dump(exclude_defaults=True)):
        raise FreshrecError(f"The option {min(given)} shapes lists, and has no effect on {what}. Leave it out.")
    if (suffix := path.suffix.lower()) not in (".parquet", ".csv"):
        raise FreshrecError(f"Cannot tell how to write {path}. End its name in .parquet or .csv.")
    rows = 0
    try:
        with tempfile.TemporaryDirectory(prefix=".freshrec-", dir=path.parent) as folder:
            files, whole = list[Path](), Path(folder, "whole")
            for part in _KINDS[what](conn, view, request):
                files.append(Path(folder, f"{len(files)}.parquet"))
                part = part if "version" in part else _with_version(view, part)
                (_for_spreadsheets(part) if suffix == ".csv" else part).write_parquet(files[-1])
                rows += len(part)
            table = pl.scan_parquet(files, glob=False)
            (table.sink_csv if suffix == ".csv" else table.sink_parquet)(whole)
            whole.replace(path)
    except OSError as error:
        raise FreshrecError(f"Cannot write {path}: {error.strerror or error}.") from None
    return rows


def lists_table(conn: Connection, view: View, users: Sequence[str], request: Request) -> pl.DataFrame:
    """The rows that an export of lists has for these distinct users, in their order."""
    parts = [_list_rows(view, request, timelines) for timelines in _in_batches(conn, view, users, "Ranking")]
    return _with_version(view, pl.concat(parts or [_list_rows(view, request, None)]))


def _lists(conn: Connection, view: View, request: Request) -> Parts:
    return (_list_rows(view, request, timelines) for timelines in _everyone(conn, view))


def _list_rows(view: View, request: Request, timelines: Timelines | None) -> pl.DataFrame:
    """None stands for no users."""
    answers = view.recommend(request.model_copy(update={"fields": ()}), timelines) if timelines else []
    rows = [
        (answer.user_id, rank, item.item_id, item.score, item.reason, answer.source)
        for answer in answers
        for rank, item in enumerate(answer.items, request.offset + 1)
    ]
    frame = _with_titles(view, pl.DataFrame(rows, _LIST, orient="row"))
    entries = view.catalogue.entries(frame["item_id"].to_list())
    for name in (name for name in dict.fromkeys(request.fields) if name not in ("item_id", "title")):
        frame = frame.with_columns(
            view.catalogue.values(name, entries).alias(free_name(name, [*frame.columns, "version"]))
        )
    return frame if request.explain else frame.drop("reason")


@torch.no_grad()
def _items(_: Connection, view: View, __: Request) -> Parts:
    model = view.model
    trained = model.items.trained_rows()
    for start in range(0, max(len(trained), 1), _ITEMS_AT_ONCE):
        rows = trained[start : start + _ITEMS_AT_ONCE]
        names = pl.DataFrame({"item_id": [model.items.vocabulary.names[row] for row in rows]}, {"item_id": pl.String})
        vectors = model.items(model.tensor(rows)).cpu().numpy()
        yield _with_titles(view, names).with_columns(_vectors(vectors))


def _interests(conn: Connection, view: View, _: Request) -> Parts:
    for timelines in _everyone(conn, view):
        encoded = encode_interests(view.model, timelines, view.clock)
        vectors = encoded.vectors.cpu().numpy()
        user, slot = np.nonzero(encoded.mask.cpu().numpy() & vectors.any(2))
        held, born, new = (one[user, slot] for one in births(timelines, vectors.shape[1]))
        yield pl.DataFrame({"user_id": pl.Series(timelines.users, dtype=pl.String).gather(user)}).with_columns(
            pl.Series("interest", encoded.mask.cumsum(1).cpu().numpy()[user, slot]),
            pl.when(pl.Series(held)).then(pl.Series(born * held).cast(pl.Datetime("us", "UTC"))).alias("since"),
            pl.Series("new", new),
            _vectors(vectors[user, slot]),
        )


def _log(conn: Connection, _: View, __: Request) -> Parts:
    """A row for each list that a shelf served, under the id of the user who has it after merges."""
    for part in all_lists(conn, _ITEMS_AT_ONCE):
        yield with_owners(conn, part, merged_until(conn)).with_columns(
            pl.col("user_id", "experiment", "arm").replace("", None),
            pl.col("timestamp").cast(pl.Datetime("us", "UTC")),
            pl.col("items").str.split(ITEM_SEPARATOR).list.filter(pl.element() != ""),
        )


_KINDS: dict[str, Callable[[Connection, View, Request], Parts]] = {
    "lists": _lists,
    "items": _items,
    "interests": _interests,
    "log": _log,
}


def _everyone(conn: Connection, view: View) -> Iterator[Timelines]:
    if not (users := view.users(conn)):
        raise FreshrecError("There is no user to export. Ingest some events first.")
    return _in_batches(conn, view, users, "Exporting")


def _in_batches(conn: Connection, view: View, users: Sequence[str], doing: str) -> Iterator[Timelines]:
    for start in track(range(0, len(users), _USERS_AT_ONCE), doing):
        yield view.timelines(conn, users[start : start + _USERS_AT_ONCE])


def _with_version(view: View, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(version=pl.lit(view.version.number if view.version else None, pl.Int64))


def _with_titles(view: View, frame: pl.DataFrame) -> pl.DataFrame:
    titles = pl.Series("title", view.catalogue.titles(frame["item_id"].to_list()), pl.String)
    return frame.insert_column(frame.columns.index("item_id") + 1, titles)


def _vectors(vectors: Array) -> pl.Series:
    return pl.Series("vector", vectors, pl.Array(pl.Float32, vectors.shape[1]))


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """A column for each number of a vector, and an apostrophe before text that would be run as a formula."""
    if isinstance(kind := frame.schema.get("vector"), pl.Array):
        numbers = {f"v{n}": pl.col("vector").arr.get(n) for n in range(kind.size)}
        frame = frame.with_columns(**numbers).drop("vector")
    frame = frame.with_columns(pl.col(pl.List(pl.String)).list.join("|"))
    texts = [pl.col(name) for name, kind in frame.schema.items() if kind == pl.String]
    return frame.with_columns(
        pl.when(text.str.contains(_FORMULA), ~text.str.contains(_NUMBER))
        .then(text.str.replace("^", "'"))
        .otherwise(text)
        for text in texts
    )
