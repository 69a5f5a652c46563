"""The rules for the `vector` column, in which users give their own embedding of each item."""

import polars as pl

from freshrec.pipeline.data.ids import BLANKS, trimmed, unless_missing
from freshrec.pipeline.data.schemas import VECTOR
from freshrec.pipeline.errors import FreshrecError

MAX_VECTOR_LENGTH = 8192
_MISFITS_TO_REFUSE = 100
# Python prints a list of numpy's floats as [np.float32(0.5)], and an array as array([0.5], dtype=float32).
_NUMPY_WRAPPING = r"np\.float[0-9]+\(([^)]*)\)|^array\(|,\s*(?:shape=\([0-9]+,\)|dtype=float[0-9]+)"
_REMEDY = "to change the length, load all the vectors with `items --replace-vectors`"


def read_vectors(column: pl.Series) -> pl.Series:
    """Lists of floats, with null for an element that is no number. An empty vector is null."""
    vector = pl.col(VECTOR)
    if not column.dtype.is_nested():
        text = unless_missing(trimmed(VECTOR)).str.replace_all(_NUMPY_WRAPPING, "${1}")
        text = text.str.strip_chars(BLANKS + "[](){}").replace("", None)
        column = column.to_frame().select(text).to_series()
        # Bars separate before commas do, and commas before spaces. Between bars, a comma is a decimal one.
        barred, with_commas = (vector.str.contains(mark, literal=True) for mark in "|,")
        by_bars = pl.when(barred).then(vector).str.replace_many([",", "|"], [".", ","])
        by_spaces = pl.when(~barred, ~with_commas).then(vector).str.replace_all(r"\s+", ",")
        vector = pl.coalesce(by_bars, by_spaces, vector).str.split(",").list.eval(pl.element().str.strip_chars(BLANKS))
    numbers = column.to_frame().select(vector.cast(pl.List(pl.Float32), strict=False).alias(VECTOR))
    return numbers.select(pl.when(pl.col(VECTOR).list.len() > 0).then(VECTOR)).to_series()


def vector_problems(vectors: pl.Series, length: int | None) -> pl.Series:
    """Why each vector cannot be stored, or null. With no `length` yet, the commonest among them is the right one."""
    size = pl.col(VECTOR).list.len()
    finite = pl.col(VECTOR).list.eval(pl.element().is_finite().fill_null(False)).list.all()
    unsound = (
        pl.when(size > MAX_VECTOR_LENGTH)
        .then(pl.format(f"vector has {{}} numbers, and the limit is {MAX_VECTOR_LENGTH}", size))
        .when(~finite)
        .then(pl.lit("vector holds text, NaN or infinity; give only finite numbers, as in [0.1, 0.2]"))
    )
    found = vectors.to_frame().select(size=size, unsound=unsound)
    sizes = found.filter(pl.col("unsound").is_null())["size"].drop_nulls()
    if sizes.is_empty():
        return found["unsound"]
    length = length or sizes.filter(sizes.is_in(sizes.mode().implode()))[0]
    if len(sizes) >= _MISFITS_TO_REFUSE and length not in sizes:
        raise FreshrecError(f"These vectors have {sizes[0]} numbers, but the catalogue's have {length}; {_REMEDY}.")
    misfit = pl.format(f"vector has {{}} numbers, but the catalogue's have {length}; {_REMEDY}", "size")
    return found.select(pl.coalesce("unsound", pl.when(pl.col("size") != length).then(misfit))).to_series()
