"""The terms that describe catalogue items: the words of a title, tags, and the buckets of a vector."""

from functools import cache
from unicodedata import normalize

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array, draw
from freshrec.pipeline.data.schemas import ITEM_SCHEMA

VECTOR_WIDTH = 256
BANDS, _BITS = 16, 5
_CATEGORY = "category"
_LONGEST_TITLE, _LONGEST_TAG = 300, 40
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"


def words(items: pl.DataFrame) -> pl.Series:
    """Each title's words in lower case. In a script without spaces, each pair of adjacent characters is a word."""
    title = pl.col("title").fill_null("").str.head(_LONGEST_TITLE).str.normalize("NFKC").str.to_lowercase()
    found = [title.str.extract_all(rf"[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]+")]
    if items["title"].str.contains(f"[{_UNSPACED}]").any():
        # Matches cannot overlap, so a second search starts one character later in each run.
        later = title.str.replace_all(f"[{_UNSPACED}]([{_UNSPACED}]*)", " $1")
        found += [title.str.extract_all(f"[{_UNSPACED}]{{1,2}}"), later.str.extract_all(f"[{_UNSPACED}]{{2}}")]
    return items.select(pl.concat_list(found)).to_series()


def tags(items: pl.DataFrame) -> pl.Series:
    """Each item's categories and short text attributes, as in `brand=acme`."""
    found = [pl.col("categories").list.eval(_tag(_CATEGORY, pl.element()))]
    for name, dtype in items.schema.items():
        if name not in ITEM_SCHEMA and dtype in (pl.String, pl.List(pl.String)):
            values = pl.nth(items.columns.index(name))
            short = pl.element().filter(pl.element().str.len_chars() <= _LONGEST_TAG)
            found.append(pl.concat_list(values).fill_null([]).list.eval(_tag(name, short)))
    return items.select(pl.concat_list(found)).to_series()


def category_tag(name: str) -> str:
    return f"{_CATEGORY}={normalize('NFKC', name).lower()}"


def buckets(vectors: Array) -> pl.Series:
    """For centred vectors [n, VECTOR_WIDTH], a term in each band. Two with a large cosine share many of them."""
    signs = (vectors @ _random_signs(VECTOR_WIDTH, BANDS * _BITS) > 0).reshape(-1, BANDS, _BITS)
    numbers = signs @ 2 ** np.arange(_BITS) + np.arange(BANDS) * 2**_BITS
    return pl.Series(numbers).cast(pl.List(pl.Int64)).list.eval("#" + pl.element().cast(pl.String))


def unit_vectors(vectors: pl.Series) -> Array:
    """[n, VECTOR_WIDTH]: a shorter vector is padded, and a longer one projected, which nearly keeps its cosines."""
    result, given = np.zeros((len(vectors), VECTOR_WIDTH), np.float32), vectors.is_not_null().to_numpy()
    if given.any():
        matrix = vectors.drop_nulls().explode().to_numpy().reshape(given.sum(), -1)
        matrix = matrix / np.maximum(np.abs(matrix).max(1, keepdims=True), 1e-30)  # Its squares must not overflow.
        if matrix.shape[1] > VECTOR_WIDTH:
            matrix = matrix @ _random_signs(matrix.shape[1], VECTOR_WIDTH)
        result[given, : matrix.shape[1]] = normalised(matrix)
    return result


def normalised(vectors: Array) -> Array:
    """Of length 1 along the last axis. Zeros stay zeros."""
    unit: Array = vectors / np.sqrt(np.einsum("...d,...d->...", vectors, vectors) + np.float32(1e-12))[..., None]
    return unit


def _tag(name: str, values: pl.Expr) -> pl.Expr:
    return pl.lit(f"{name}=") + values.str.normalize("NFKC").str.to_lowercase()


@cache
def _random_signs(rows: int, columns: int) -> Array:
    """The same in every release, because versions store what is made with them."""
    return np.where(draw(np.arange(rows)[:, None], np.arange(columns)) < 0.5, np.float32(-1), np.float32(1))
