"""Rows of a table whose item is a list, as one row for each of its items."""

from collections.abc import Sequence

import polars as pl

from freshrec.pipeline.data.ids import trimmed
from freshrec.pipeline.ingestion.parser.rows import MAX_ITEMS, PROBLEM, TOO_MANY_ITEMS, UNEVEN_LISTS, RawRows
from freshrec.pipeline.ingestion.parser.values import array_elements

_OBJECTS = "item_id is a list of objects in one cell; export the log as JSON or Parquet"


def spread_items(fields: pl.DataFrame) -> pl.DataFrame:
    """A row for each of an event's items. Another field that is a list gives each item its own value."""
    fields = fields.with_columns(pl.col(pl.Array).arr.to_list(), _problems(fields))
    while isinstance(fields.schema["item_id"], pl.List):
        lists = [name for name, dtype in fields.schema.items() if isinstance(dtype, pl.List)]
        sizes = {name: pl.col(name).list.len().fill_null(0) for name in lists}
        problem = (
            pl.when(sizes["item_id"] > MAX_ITEMS)
            .then(pl.lit(TOO_MANY_ITEMS))
            .when(pl.any_horizontal(size != sizes["item_id"] for size in sizes.values()))
            .then(pl.lit(UNEVEN_LISTS))
        )
        fields = fields.with_columns(pl.coalesce(PROBLEM, problem))
        # An empty list becomes null, so that its row stays and is counted as a reject.
        sound = pl.col(PROBLEM).is_null() & (sizes["item_id"] > 0)
        fields = fields.with_columns(pl.when(sound).then(name) for name in lists).explode(lists)
    return fields


def spread_text_lists(rows: RawRows) -> RawRows:
    """The same where a file has the list as text, such as `['a', 'b']`. JSON has real lists, and is left alone."""
    fields, item = rows.fields, trimmed("item_id")
    if rows.records is not None or fields.schema["item_id"] != pl.String:
        return rows
    if not fields["item_id"].str.starts_with("[").any():
        return rows
    objects = pl.when(item.str.contains(r"^\[\s*\{")).then(pl.lit(_OBJECTS))
    items = pl.coalesce(array_elements(item), pl.concat_list(item))
    fields = spread_items(fields.with_columns(pl.coalesce(_problems(fields), objects), item_id=items).with_row_index())
    places = fields.drop_in_place("index")

    def trace(indices: list[int]) -> tuple[Sequence[str], Sequence[str]]:
        return rows.trace(places.gather(indices).to_list())

    return RawRows(fields, trace)


def _problems(fields: pl.DataFrame) -> pl.Expr:
    return pl.col(PROBLEM) if PROBLEM in fields else pl.lit(None, pl.String).alias(PROBLEM)
