"""Items' attributes in the store.

An item's row holds its cells as one text, `key=cell` for each, in the order of their keys. The table `attributes`
counts the forms of each attribute's cells, so a write finds the types without reading any other item.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

import polars as pl
from sqlalchemy import ColumnElement, Connection, delete, insert, literal, or_, select

from freshrec.pipeline.data.attributes import MAX_ATTRIBUTES, Attribute
from freshrec.pipeline.data.schemas import ATTRIBUTES
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.store.dialects import among, read_frame, upsert
from freshrec.pipeline.store.schema import attributes, items

_SEPARATOR = "\x1e"
_CELLS_AT_ONCE = 2_000_000
_KEYS_SEARCHED = 20
_PLACE = ["row", "key"]
_READ = select(attributes.c.key, attributes.c.name, attributes.c.counts).order_by(attributes.c.name)


def read_attributes(conn: Connection) -> dict[str, Attribute]:
    """The attributes that some item has, by key, in the order of their names."""
    return {key: Attribute(name, counts) for key, name, counts in conn.execute(_READ)}


def changed_after(conn: Connection, revision: int) -> ColumnElement[bool]:
    """The items that changed since, and those that have an attribute whose type did."""
    query = select(attributes.c.key).where(attributes.c.retyped > revision)
    retyped = conn.scalars(query).all() if revision else ()
    if len(retyped) > _KEYS_SEARCHED:
        # Each key is a search of every row, and SQLite limits the depth of a condition. So more items are given.
        return or_(items.c.revision > revision, items.c.attributes.is_not(None))
    cells = literal(_SEPARATOR) + items.c.attributes
    return or_(items.c.revision > revision, *(cells.contains(f"{_SEPARATOR}{key}=") for key in retyped))


def typed_columns(packed: pl.Series, known: Mapping[str, Attribute]) -> pl.DataFrame:
    """A column for each attribute, from items' stored cells."""

    def columns(part: pl.DataFrame) -> pl.DataFrame:
        found = _unpack(part.to_series()).partition_by("key", as_dict=True, include_key=False)
        cells = {key: pl.repeat(None, len(part), dtype=pl.String, eager=True) for key in known}
        for (key,), held in found.items():
            cells[key].scatter(held["row"], held["cell"])
        return pl.DataFrame(cells).select(one.values(pl.col(key)).alias(one.name) for key, one in known.items())

    parts = list(packed.to_frame().iter_slices(_CELLS_AT_ONCE // len(known))) or [packed.to_frame()]
    return pl.concat(map(columns, parts), rechunk=True)


def merge_attributes(conn: Connection, frame: pl.DataFrame, revision: int, anew: pl.Series | None) -> pl.DataFrame:
    """Lay the given cells over the stored ones, and bring the counts up to date. The caller holds the ledger's lock.

    The items of `anew` lose their other cells.
    The result has each item's id and all its cells, for the caller to store under `revision`.
    """
    ids = frame.select("item_id").unique(maintain_order=True)
    query = select(items.c.item_id, items.c.attributes, items.c.revision).where(
        among(conn, items.c.item_id, ids["item_id"].to_list()), items.c.attributes.is_not(None)
    )
    stored = read_frame(conn, query, {"item_id": pl.String, "stored": pl.String, "revision": pl.Int64})
    rows = ids.join(stored, "item_id", "left", maintain_order="left").with_row_index("row")
    given = frame.select("item_id", ATTRIBUTES).join(rows.select("item_id", "row"), "item_id", maintain_order="left")
    given = given.drop("item_id").explode(ATTRIBUTES).drop_nulls(ATTRIBUTES).unnest(ATTRIBUTES)
    if len(ids) < len(frame):
        given = given.unique(_PLACE, keep="last", maintain_order=True)
    old = _unpack(rows["stored"])
    if anew is not None:
        lost = old.join(rows.filter(pl.col("item_id").is_in(anew.implode())), "row", "semi").join(given, _PLACE, "anti")
        given = pl.concat([given, lost.select(_PLACE)], how="diagonal")
    changes = given.join(old.rename({"cell": "old"}), _PLACE, "left", maintain_order="left")
    changes = changes.filter(pl.col("cell").ne_missing(pl.col("old")))
    if changes.is_empty():
        return rows.select("item_id", pl.col("stored").alias(ATTRIBUTES))

    steady = _recount(conn, changes, revision)
    cells = pl.concat([old.join(given, _PLACE, "anti"), given.select(old.columns).drop_nulls("cell")])
    rows = rows.join(_pack(cells), "row", "left", maintain_order="left")
    # A new spelling of the same values, such as 3.50 for 3.5, is stored here under the item's old revision.
    respelled = rows.join(_respelled(changes, steady), "row", "semi")
    upsert(conn, items, respelled.select("item_id", ATTRIBUTES, "revision"), [ATTRIBUTES])
    return rows.select("item_id", ATTRIBUTES)


def _unpack(packed: pl.Series) -> pl.DataFrame:
    entries = packed.str.split(_SEPARATOR).to_frame("entry").with_row_index("row").explode("entry").drop_nulls()
    parts = pl.col("entry").str.splitn("=", 2).struct.rename_fields(["key", "cell"])
    return entries.select("row", parts).unnest("entry")


def _pack(cells: pl.DataFrame) -> pl.DataFrame:
    entries = cells.select("row", entry=pl.concat_str("key", "cell", separator="=")).group_by("row").agg("entry")
    return entries.select("row", pl.col("entry").list.sort().list.join(_SEPARATOR).alias(ATTRIBUTES))


def _recount(conn: Connection, changes: pl.DataFrame, revision: int) -> dict[str, Attribute]:
    """Store the counts after these changes. Gives the changed attributes whose cells are read as before."""
    known = read_attributes(conn)
    names = dict(changes.select("key", "name").unique("key", keep="first").iter_rows())
    counts = defaultdict(Counter[str], {key: Counter(one.counts) for key, one in known.items()})
    for column, sign in (("cell", 1), ("old", -1)):
        forms = changes.select("key", form=pl.col(column).str.head(1)).drop_nulls().group_by("key", "form").len()
        for key, form, count in forms.iter_rows():
            counts[key][form] += sign * count
    if (total := sum(bool(+forms) for forms in counts.values())) > MAX_ATTRIBUTES:
        raise FreshrecError(
            f"The catalogue would have {total:,} attributes, and the limit is {MAX_ATTRIBUTES:,}. "
            "Leave some columns out, or clear an attribute on all its items."
        )
    retyped = dict(conn.execute(select(attributes.c.key, attributes.c.retyped)).all())
    steady, rows = {}, []
    for key, name in names.items():
        if not +counts[key]:
            continue
        now = Attribute(known[key].name if key in known else name, +counts[key])
        if key in known and now.reads_like(known[key]):
            steady[key] = now
        elif key in known:
            retyped[key] = revision
        rows.append({"key": key, "name": now.name, "counts": now.counts, "retyped": retyped.get(key, 0)})
    conn.execute(delete(attributes).where(among(conn, attributes.c.key, names)))
    if rows:
        conn.execute(insert(attributes), rows)
    return steady


def _respelled(changes: pl.DataFrame, steady: Mapping[str, Attribute]) -> pl.DataFrame:
    """The rows in which every changed cell has the value that it had."""
    same = [
        part.filter(steady[key].values(pl.col("cell")) == steady[key].values(pl.col("old"))).select(_PLACE)
        for (key,), part in changes.drop_nulls().partition_by("key", as_dict=True).items()
        if key in steady
    ]
    alike = pl.concat([changes.select(_PLACE).clear(), *same])
    return alike.join(changes.join(alike, _PLACE, "anti"), "row", "anti")
