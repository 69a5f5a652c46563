"""Storing the catalogue and the graph."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass

import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.attributes import AttributeType
from freshrec.pipeline.data.schemas import ATTRIBUTES, VECTOR, ParsedTable, StoredColumns
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store import catalogue
from freshrec.pipeline.store.attributes import read_attributes
from freshrec.pipeline.store.catalogue import drop_items, listed_items, mark_whole, upsert_items, write_items
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.ledger import lock_ledger
from freshrec.pipeline.store.rejects import add_rejects
from freshrec.pipeline.store.vectors import items_with_vectors

_TOTALS = ("total", "totals", "grand total", "sum")
_DROPPED_AT_ONCE = 50_000


@dataclass(frozen=True)
class Loaded:
    accepted: int
    changed: int
    """Of the accepted rows, those that were new or different."""
    rejected: int


@dataclass(frozen=True)
class LoadedItems(Loaded):
    attributes: dict[str, AttributeType]
    """The attributes that the input had, with their types in the catalogue."""
    vector_length: int | None
    """Of the input's vectors, if it had any."""
    notes: list[str]
    """What the user may not expect, such as why a column of numbers is text."""


@dataclass(frozen=True)
class ReplacedItems(LoadedItems):
    dropped: int
    """The items that the catalogue had, and the input lacks."""


def load_table(
    store: Store, chunks: Iterable[ParsedTable], upsert: Callable[[Connection, pl.DataFrame], int]
) -> Loaded:
    accepted = changed = rejected = 0
    for chunk in chunks:
        with store.write() as conn:
            changed += upsert(conn, chunk.rows)
            add_rejects(conn, chunk.rejects, wall_clock())
        accepted, rejected = accepted + len(chunk.rows), rejected + len(chunk.rejects)
    return Loaded(accepted, changed, rejected)


def stored_columns(store: Store) -> StoredColumns:
    with store.read() as conn:
        return catalogue.stored_columns(conn)


def load_items(store: Store, chunks: Iterable[ParsedTable]) -> LoadedItems:
    """Commit each chunk as it comes."""
    seen = _Seen()
    return seen.summary(store, load_table(store, map(seen.add, chunks), upsert_items), [])


def load_replacing_vectors(store: Store, chunks: Iterable[ParsedTable]) -> LoadedItems:
    """Load items, and clear the vectors of all others. It is one transaction, so no reader sees two lengths."""
    seen, given = _Seen(), [pl.DataFrame(schema={"item_id": pl.String})]
    changed = 0
    with store.write() as conn:
        for chunk in map(seen.add, chunks):
            changed += write_items(conn, chunk.rows)
            add_rejects(conn, chunk.rejects, wall_clock())
            if VECTOR in chunk.rows:
                given.append(chunk.rows.filter(pl.col(VECTOR).is_not_null()).select("item_id"))
        if not seen.vector_length:
            raise FreshrecError(
                f"The input has no vector that can be stored{seen.first_reject}, so nothing was changed. "
                "Give a column called vector, or leave out --replace-vectors."
            )
        others = items_with_vectors(conn).join(pl.concat(given), "item_id", "anti")
        cleared = write_items(conn, others.with_columns(pl.lit(None, pl.List(pl.Float32)).alias(VECTOR)))
    notes = [f"Items that lost their vector, because the input has none for them: {cleared:,}."] if cleared else []
    return seen.summary(store, Loaded(seen.accepted, changed, seen.rejected), notes)


def load_replacing_all(store: Store, chunks: Iterable[ParsedTable], *, force: bool) -> ReplacedItems:
    """Make the input the whole catalogue, in one transaction. Without `force`, refuse one that looks broken."""
    seen, changed, given = _Seen(), 0, pl.Series("item_id", [], pl.String)
    with store.write() as conn:
        lock_ledger(conn)
        before = listed_items(conn)
        for chunk in map(seen.add, chunks):
            if seen.rejected and not force:
                raise FreshrecError(
                    f"The input has a row that cannot be stored{seen.first_reject}, so nothing was changed. "
                    "Correct it, or give --force to go on without such rows."
                )
            anew = chunk.rows["item_id"].filter(~chunk.rows["item_id"].is_in(given.implode()))
            changed += write_items(conn, chunk.rows, anew)
            add_rejects(conn, chunk.rejects, wall_clock())
            given.append(anew)
        if not seen.accepted:
            raise FreshrecError(
                f"The input has no item that can be stored{seen.first_reject}, so nothing was changed. "
                "An empty catalogue would leave every list empty."
            )
        gone = before.filter(~before.is_in(given.implode()))
        if 2 * len(gone) > len(before) and not force:
            raise FreshrecError(
                f"The input lacks {len(gone):,} of the catalogue's {len(before):,} items, so nothing was changed. "
                "Check that it is whole, or give --force to drop them."
            )
        for part in gone.to_frame().iter_slices(_DROPPED_AT_ONCE):
            drop_items(conn, part.to_series())
        mark_whole(conn)
    notes = [f"Items that were dropped, because the input lacks them: {len(gone):,}."] if len(gone) else []
    return ReplacedItems(
        **vars(seen.summary(store, Loaded(seen.accepted, changed, seen.rejected), notes)), dropped=len(gone)
    )


class _Seen:
    """What a load has had so far, for its summary."""

    def __init__(self) -> None:
        self.keys: set[str] = set()
        self.vector_length: int | None = None
        self.last_id = ""
        self.accepted = self.rejected = 0
        self.first_reject = ""
        """Its origin and reason, in brackets, to go into a sentence."""

    def add(self, chunk: ParsedTable) -> ParsedTable:
        if ATTRIBUTES in chunk.rows:
            self.keys.update(chunk.rows[ATTRIBUTES].explode().struct["key"].unique().drop_nulls())
        self.vector_length = self.vector_length or chunk.vector_length
        if len(chunk.rows):
            self.last_id = chunk.rows["item_id"][-1]
        if len(chunk.rejects) and not self.rejected:
            self.first_reject = " ({}: {})".format(*chunk.rejects.select("origin", "reason").row(0))
        self.accepted, self.rejected = self.accepted + len(chunk.rows), self.rejected + len(chunk.rejects)
        return chunk

    def summary(self, store: Store, counts: Loaded, notes: list[str]) -> LoadedItems:
        kept = []
        if self.keys:
            with store.read() as conn:
                kept = [one for key, one in read_attributes(conn).items() if key in self.keys]
        if counts.accepted > 1 and self.last_id.lower().rstrip(":") in _TOTALS:
            notes = [*notes, f"The last row is stored as the item {self.last_id!r}. If it is a row of totals, hide it."]
        return LoadedItems(
            **asdict(counts),
            attributes={one.name: one.type for one in kept},
            vector_length=self.vector_length,
            notes=[*notes, *(one.note for one in kept if one.note)],
        )
