"""Items and the knowledge graph. Each change takes the next revision, so readers fetch only what changed."""

import secrets

import polars as pl
from sqlalchemy import Connection, Table, select

from freshrec.pipeline.data.schemas import ATTRIBUTES, GIVEN, ITEM_SCHEMA, VECTOR, StoredColumns
from freshrec.pipeline.errors import ConflictError
from freshrec.pipeline.store.attributes import changed_after, merge_attributes, read_attributes, typed_columns
from freshrec.pipeline.store.dialects import read_frame, upsert
from freshrec.pipeline.store.ledger import STAMP_BYTES, STAMPS_KEPT, Ledger, lock_ledger, read_ledger, update_ledger
from freshrec.pipeline.store.schema import items, triples
from freshrec.pipeline.store.vectors import from_bytes, to_bytes, vector_length

_TRIPLE = triples.primary_key.columns.keys()
_SEPARATOR = "\x1f"
_DROPPED, _LISTED = items.c.dropped.name, items.c.dropped.is_(None)
_FIELDS = {name: dtype for name, dtype in ITEM_SCHEMA.items() if name != "item_id"} | {VECTOR: pl.List(pl.Float32)}
_CELLS = pl.List(pl.Struct(dict.fromkeys(("key", "name", "cell"), pl.String)))


def current_revision(conn: Connection) -> int:
    return read_ledger(conn).revision


def upsert_items(conn: Connection, frame: pl.DataFrame) -> int:
    """Add or update items, in the columns that the frame has, and count those that changed."""
    if VECTOR in frame.columns:
        lock_ledger(conn)
        stored = vector_length(conn)
        if stored and (others := set(frame[VECTOR].list.len().drop_nulls().unique()) - {stored}):
            raise ConflictError(
                f"These vectors have {others.pop()} numbers, but another load has just stored vectors of {stored}. "
                "Load vectors of one length."
            )
    return write_items(conn, frame)


def write_items(conn: Connection, frame: pl.DataFrame, anew: pl.Series | None = None) -> int:
    """`upsert_items` for a caller that sees to it that the vectors have one length when it commits.

    The items of `anew` keep nothing that the frame does not give. An item that was dropped comes back.
    """
    if frame.is_empty():
        return 0
    if anew is not None:
        frame = _clearing(frame, anew)
    if _DROPPED not in frame.columns:
        frame = frame.with_columns(pl.lit(None, pl.Boolean).alias(_DROPPED))
    if VECTOR in frame.columns:
        frame = frame.with_columns(to_bytes(frame[VECTOR]))
    if ATTRIBUTES in frame.columns:
        cells = merge_attributes(conn, frame, lock_ledger(conn).revision + 1, anew)
        frame = frame.drop(ATTRIBUTES).join(cells, "item_id", maintain_order="left")
    if "categories" in frame.columns:
        names = pl.col("categories").list.eval(pl.element().str.replace_all(_SEPARATOR, " "))
        frame = frame.with_columns(names.list.join(_SEPARATOR).replace("", None))
    flags = {name: GIVEN.format(name) for name in frame.columns if GIVEN.format(name) in frame.columns}
    if not flags:
        return _revise(conn, items, frame)
    # Each field of an item takes the last value that was given. Items with the same fields are written together.
    merged = frame.group_by("item_id", maintain_order=True).agg(
        pl.exclude("item_id", *flags, *flags.values()).last(),
        *(pl.col(name).filter(flag).last() for name, flag in flags.items()),
        pl.col(flags.values()).any(),
    )
    return sum(
        _revise(conn, items, part.drop(*flags.values(), *(name for name, flag in flags.items() if not part[flag][0])))
        for part in merged.partition_by(*flags.values())
    )


def _clearing(frame: pl.DataFrame, anew: pl.Series) -> pl.DataFrame:
    """The frame with every field. The first row of each of these items gives them all, as null where it had none."""
    first = frame.select(pl.col("item_id").is_first_distinct() & pl.col("item_id").is_in(anew.implode())).to_series()
    columns = [] if ATTRIBUTES in frame.columns else [pl.lit(None, _CELLS).alias(ATTRIBUTES)]
    for name, dtype in _FIELDS.items():
        flag = GIVEN.format(name)
        given = frame.get_column(flag, default=pl.repeat(name in frame.columns, len(frame), eager=True))
        value = pl.col(name) if name in frame.columns else pl.lit(None, dtype)
        columns.append(pl.when(given).then(value).alias(name))
        frame = frame.drop(flag, strict=False)
        if not (given | first).all():
            columns.append(pl.lit(given | first).alias(flag))
    return frame.with_columns(columns)


def drop_items(conn: Connection, ids: pl.Series) -> int:
    """Keep only an empty row for each of these items, which readers take as hidden. Counts those that changed."""
    return write_items(conn, ids.to_frame("item_id").with_columns(pl.lit(True).alias(_DROPPED)), ids)


def listed_items(conn: Connection) -> pl.Series:
    return read_frame(conn, select(items.c.item_id).where(_LISTED), {"item_id": pl.String}).to_series()


def mark_whole(conn: Connection) -> None:
    """From now on only the catalogue's items are served. That takes a revision, so that readers notice."""
    if not (ledger := lock_ledger(conn)).whole_catalogue:
        update_ledger(conn, whole_catalogue=True)
        _take_revision(conn, ledger)


def stored_columns(conn: Connection) -> StoredColumns:
    return StoredColumns(frozenset(read_attributes(conn)), vector_length(conn))


def upsert_graph(conn: Connection, frame: pl.DataFrame) -> int:
    """Add (head, relation, tail) triples, and count the new ones."""
    return _revise(conn, triples, frame.select(_TRIPLE))


def _revise(conn: Connection, table: Table, frame: pl.DataFrame) -> int:
    keys = table.primary_key.columns.keys()
    ledger = lock_ledger(conn)
    rows = frame.unique(keys, keep="last", maintain_order=True).with_columns(revision=pl.lit(ledger.revision + 1))
    changed = upsert(conn, table, rows, [name for name in frame.columns if name not in keys])
    if changed:
        _take_revision(conn, ledger)
    return changed


def _take_revision(conn: Connection, ledger: Ledger) -> None:
    stamps = secrets.token_bytes(STAMP_BYTES) + (ledger.revision_stamps or b"")
    update_ledger(conn, revision=ledger.revision + 1, revision_stamps=stamps[: STAMP_BYTES * STAMPS_KEPT])


def read_items(conn: Connection, after_revision: int = 0) -> pl.DataFrame:
    """The items changed since, by id. If an attribute's type has changed since, so have all the items that have it.

    The standard columns are followed by every attribute of the store, by name, and by `vector` if any item has one.
    `categories` and `hidden` are never null. A dropped item is hidden, and has nothing else.
    """
    known, length = read_attributes(conn), vector_length(conn)
    schema = {**ITEM_SCHEMA, "categories": pl.String(), _DROPPED: pl.Boolean()}
    schema |= ({ATTRIBUTES: pl.String()} if known else {}) | ({VECTOR: pl.Binary()} if length else {})
    changed = changed_after(conn, after_revision) if known else items.c.revision > after_revision
    if not after_revision and read_ledger(conn).whole_catalogue:
        changed &= _LISTED  # No unlisted item is served, so a new reader need not hear of those that have gone.
    stored = read_frame(conn, select(*(items.c[name] for name in schema)).where(changed), schema).sort("item_id")
    categories = pl.col("categories").str.split(_SEPARATOR).fill_null([])
    frame = stored.with_columns(categories, hidden=pl.coalesce(_DROPPED, "hidden", False)).select(ITEM_SCHEMA.names())
    if known:
        frame = frame.hstack(typed_columns(stored[ATTRIBUTES], known))
    return frame.with_columns(from_bytes(stored[VECTOR], length)) if length else frame


def read_graph(conn: Connection, after_revision: int = 0) -> pl.DataFrame:
    """The triples added since, sorted."""
    query = select(*triples.primary_key.columns).where(triples.c.revision > after_revision)
    return read_frame(conn, query, dict.fromkeys(_TRIPLE, pl.String)).sort(_TRIPLE)
