"""The values of JSON records that hold no standard field, as text."""

from collections.abc import Sequence
from itertools import chain

import msgspec
import numpy as np
import polars as pl

from freshrec.pipeline.data.ids import MAX_ID_BYTES
from freshrec.pipeline.ingestion.parser.rows import OtherValues
from freshrec.pipeline.ingestion.parser.values import json_text

# Each value stays as it was written, so that no digit is rounded away.
_decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_TEXT = pl.col("text")


def other_keys(records: Sequence[bytes], used: pl.DataFrame) -> OtherValues:
    """`records` are valid JSON objects, and `used` has the `row` and `header` of each standard field.

    A nested object gives a value for each of its keys, under their dotted path.
    """
    found = _members(records).join(used, ["row", "header"], "anti", maintain_order="left")
    levels = []
    while True:
        # A path that is too long for a name is not followed further.
        is_object = _TEXT.str.contains(r'^\{\s*"') & (pl.col("header").str.len_bytes() <= 2 * MAX_ID_BYTES)
        levels.append(found.filter(~is_object))
        if (objects := found.filter(is_object)).is_empty():
            break
        inner = _members(objects["text"].cast(pl.Binary).to_list())
        outer = objects[inner["row"]]
        found = inner.with_columns(row=outer["row"], header=outer["header"] + "." + inner["header"])
        found = found.join(used, ["row", "header"], "anti", maintain_order="left")
    string = json_text(pl.when(_TEXT.str.starts_with('"')).then(_TEXT))
    return OtherValues(pl.concat(levels).with_columns(text=pl.coalesce(string, _TEXT)))


def _members(objects: Sequence[bytes]) -> pl.DataFrame:
    members = list(map(_decode, objects))
    values = list(map(bytes, chain.from_iterable(map(dict.values, members))))
    return pl.DataFrame(
        {
            "row": np.repeat(np.arange(len(members), dtype=np.uint32), list(map(len, members))),
            "header": pl.Series(list(chain.from_iterable(members)), dtype=pl.String),
            "text": pl.Series(values, dtype=pl.Binary).cast(pl.String),
        }
    )
