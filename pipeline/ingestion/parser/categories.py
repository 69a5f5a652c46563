"""An item's categories, as people and programs write a list in one cell."""

import polars as pl

from freshrec.pipeline.data.ids import BLANKS, MISSING, trimmed
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.values import QUOTED, element_text

CATEGORY_SEPARATOR = "|"
ODD_SPACES = r"[\x00-\x1f\xa0]+"

_TEXT = trimmed("categories")
_BARE = r"""[^\s,"'\[\]{}][^,\[\]{}]*"""
# Lists as JSON, Python, numpy, Spark and Postgres print them, and the tuples of Python and vectors of R.
_BRACKETED = r"""^(?:\[[^\[\]]*\]|\{[^{}]*\}|[\[{]\s*["'\[{](?s:.*)[\]}]|c?\(\s*["'](?s:.*)\))$"""
_NAMED_OBJECT = rf"""\{{[^{{}}]*["'](?:name|title)["']\s*:\s*({QUOTED})[^{{}}]*\}}"""
_OBJECT = rf"\{{\s*(?:{QUOTED})\s*:"
_ONE_NAME = r"^[^,]+(?:, [^,]+)*, (?:[^,]+ )?(?:&|&amp;|and) [^,]+$"  # Creams, Gels & Lotions


def read_categories(fields: pl.DataFrame, separator: str | None) -> pl.Series:
    """The names in the column `categories`, or null where it holds objects that have no name."""
    # Most values repeat, so each distinct one is read once.
    texts = fields.select(_TEXT.fill_null(""))
    read = texts.unique().with_columns(names=_names(separator))
    return texts.join(read, "categories", "left", maintain_order="left")["names"]


def _names(separator: str | None) -> pl.Expr:
    listed = pl.when(_TEXT.str.contains(_BRACKETED)).then(_TEXT).str.replace_all(_NAMED_OBJECT, "${1}")
    tokens = listed.str.replace(r"(?s)^c?\((.*)\)$", "${1}").str.extract_all(f"{QUOTED}|{_BARE}")
    plain = pl.when(~_TEXT.is_in(MISSING)).then(_TEXT).otherwise(pl.lit(""))
    names = plain.str.split(CATEGORY_SEPARATOR)
    if separator:
        has_bars = plain.str.contains(CATEGORY_SEPARATOR, literal=True)
        names = pl.when(has_bars).then(names).otherwise(plain.str.split(separator))
    is_null = pl.element().str.strip_chars(BLANKS).is_in(MISSING)
    members = tokens.list.eval(element_text(pl.element().filter(~is_null))).list.join(CATEGORY_SEPARATOR)
    name = pl.element().str.replace_all(ODD_SPACES, " ").str.strip_chars(BLANKS)
    names = pl.coalesce(members.str.split(CATEGORY_SEPARATOR), names).list.eval(name.filter(name != ""))
    return pl.when(~listed.str.contains(_OBJECT).fill_null(False)).then(names.list.unique(maintain_order=True))


def find_separator(fields: pl.DataFrame) -> str | None:
    """What joins the categories in this column, or None if no cell has several. Raises rather than guess."""
    texts = fields.select(_TEXT.unique(maintain_order=True).drop_nulls()).to_series()
    plain = texts.filter(~texts.str.contains(_BRACKETED))
    # A list from JSON or Parquet starts with a bar, and says nothing about the cells that are text.
    plain = plain.filter(~plain.str.starts_with(CATEGORY_SEPARATOR))
    if plain.str.contains(CATEGORY_SEPARATOR, literal=True).any():
        return CATEGORY_SEPARATOR
    if plain.str.replace_all("&#?[a-zA-Z0-9]+;", "").str.contains(";").any():
        return ";"
    with_commas = plain.filter(plain.str.contains(","))
    # A comma is part of a name in `1,000 pieces`, and in a path such as `Beauty > Creams, Gels`.
    is_name = with_commas.str.contains(_ONE_NAME) | with_commas.str.contains(" > |^[^,]*[0-9],[0-9]{3} [^,]*$")
    if is_name.all():
        return None
    # The parts of a list are categories in their own right: they also stand alone, or in another place.
    parts = with_commas.str.split(",").list.eval(pl.element().str.strip_chars(BLANKS))
    first, later = parts.list.first(), parts.list.slice(1).explode()
    alone = texts.filter(~texts.is_in(with_commas.implode())).to_frame().select(_names(None)).to_series()
    known = pl.concat([alone.explode(), first.filter(first.is_in(later.implode()))]).unique().implode()
    is_known = parts.list.eval(pl.element().is_in(known))
    is_list = is_known.list.any() | with_commas.str.contains(r",\S")
    doubtful = with_commas.filter(is_name & ~is_known.list.all())
    if doubtful.is_empty() and 2 * is_list.sum() >= len(is_list):
        return ","
    raise FreshrecError(
        f"The category {pl.concat([doubtful, with_commas.filter(~is_list)])[0][:100]!r} may be one name or a list. "
        "Give --category-separator ',' to split categories at commas, or --category-separator '|' to keep them whole."
    )
