"""Which texts are numbers, with either decimal mark and with or without marks between thousands."""

import polars as pl

_TEXT = pl.col("text")
_SPACES = r" \u00a0\u202f"
# A float would lose a leading zero, a plus sign, and the end of a whole number with over 15 digits.
_WHOLE = "(?:0|[1-9][0-9]*)"
_PLAIN = rf"^-?(?:0|[1-9][0-9]{{0,14}}|{_WHOLE}?\.[0-9]+|{_WHOLE}(?:\.[0-9]+)?[eE][+-]?[0-9]+)$"
_POINTED = rf"^-?[1-9][0-9]{{0,2}}(?:[,{_SPACES}][0-9]{{3}}){{1,4}}(?:\.[0-9]+)?$"
_WITH_COMMA = rf"^-?(?:{_WHOLE}|[1-9][0-9]{{0,2}}(?:[.{_SPACES}][0-9]{{3}}){{1,4}}),[0-9]+$"
_THOUSANDS_BY_POINTS = r"^-?[1-9][0-9]{0,2}(?:\.[0-9]{3}){1,4}$"
_EITHER_WAY = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_CURRENCY_SIGN = r"^(-?)\p{Sc}\s*|\s*\p{Sc}$"


def read_numbers(texts: pl.Series, separator: str | None) -> pl.DataFrame:
    """For each text, `plain` is the number as a float is written, or null. `unclear` marks a 1,234 or 1.234 left so.

    Those two can be a fraction or over a thousand. In a delimited file, whose `separator` is given, the other numbers
    show which. Only a file of semicolons is expected to have decimal commas. `currency` is the sign of an amount.
    """
    frame = texts.to_frame("written").with_columns(
        text=pl.col("written").str.replace("\u2212", "-", literal=True).str.replace(_CURRENCY_SIGN, "${1}"),
        currency=pl.col("written").str.extract(r"(\p{Sc})"),
    )
    frame = frame.with_columns(
        either=_TEXT.str.contains(_EITHER_WAY),
        plain=_TEXT.str.contains(_PLAIN),
        pointed=_TEXT.str.contains(_POINTED),
        with_comma=_TEXT.str.contains(_WITH_COMMA),
    )
    either, plain, pointed, with_comma = map(pl.col, ("either", "plain", "pointed", "with_comma"))
    has_point = _TEXT.str.contains(".", literal=True)
    points, commas = frame.select(
        points=((plain | pointed) & has_point & ~either).any(), commas=(with_comma & ~either).any()
    ).row(0)
    unclear = pl.lit(False)
    if separator and points and not commas:
        with_comma = pl.lit(False)
    elif separator != ";":
        # Money seldom has three decimals.
        unclear = either & (~has_point | pl.col("currency").is_not_null())
    elif commas and not points:
        with_comma |= _TEXT.str.contains(_THOUSANDS_BY_POINTS)
    else:
        unclear = either & has_point
    number = (
        pl.when(unclear)
        .then(None)
        .when(with_comma)
        .then(pl.when(with_comma).then(_TEXT).str.replace_all("[^-0-9,]", "").str.replace(",", ".", literal=True))
        .when(plain)
        .then(_TEXT)
        .otherwise(pl.when(pointed).then(_TEXT).str.replace_all("[^-0-9.]", ""))
    )
    return frame.select("currency", text="written", plain=number, unclear=unclear)
