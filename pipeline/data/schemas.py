"""The columns of events, items, triples and rejects, as the parser gives them and the store takes them."""

from dataclasses import dataclass

import polars as pl

EVENT_SCHEMA = pl.Schema(
    {
        "user_id": pl.String(),
        "item_id": pl.String(),
        "timestamp": pl.Int64(),  # microseconds since the Unix epoch
        "event_type": pl.String(),  # never null: '' when absent
        "rating": pl.Float64(),
        "domain": pl.String(),
        "session_id": pl.String(),
    }
)

ATTRIBUTION_FIELDS = pl.Schema({"request_id": pl.String(), "value": pl.Float64()})
"""Parsed events have these columns only if their source does. Learning never reads them."""

ITEM_SCHEMA = pl.Schema(
    {
        "item_id": pl.String(),
        "title": pl.String(),
        "categories": pl.List(pl.String),
        "domain": pl.String(),
        "hidden": pl.Boolean(),
        "available_from": pl.Int64(),
        "available_until": pl.Int64(),
    }
)

VECTOR = "vector"
"""Names the column of the items' own embeddings, as lists of Float32."""
ATTRIBUTES = "attributes"
"""Names a column of parsed rows that lists the `key`, `name` and `cell` of each given attribute. A null cell clears."""
GIVEN = "{} given"
"""Names a column that says which catalogue rows have a field. The others leave its stored value alone."""
GRAPH_SCHEMA = pl.Schema(dict.fromkeys(("head", "relation", "tail"), pl.String()))

# `user_id` lets the erasure of a user reach their rejects.
REJECT_SCHEMA = pl.Schema(dict.fromkeys(("origin", "reason", "raw", "user_id"), pl.String()))


@dataclass(frozen=True)
class Parsed:
    """Every input row is in exactly one of the two, in input order. Duplicates are left for the store.

    An event with a list of items counts as a row for each.
    """

    events: pl.DataFrame
    rejects: pl.DataFrame


@dataclass(frozen=True)
class ParsedTable:
    """The same for catalogue rows or graph edges."""

    rows: pl.DataFrame
    rejects: pl.DataFrame

    @property
    def vector_length(self) -> int | None:
        """The one length of these rows' vectors, if they have any."""
        return self.rows.select(pl.col(VECTOR).list.len().max()).item() if VECTOR in self.rows else None


@dataclass(frozen=True)
class StoredColumns:
    """What the parser needs to know of the catalogue that new rows will join."""

    attribute_keys: frozenset[str] = frozenset()
    vector_length: int | None = None


NO_COLUMNS = StoredColumns()
