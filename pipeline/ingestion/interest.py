"""How much interest an event shows."""

import polars as pl

from freshrec.pipeline.settings.reading import InterestSettings

_REJECTING = (
    r"cancel(?:l?ed|l?ation)?|return(?:ed)?|refund(?:ed)?|dislike[ds]?|hide|hidden|dismiss(?:ed)?|block(?:ed)?"
    r"|down.?vote[d]?|thumbs?.?down|not.?interested"
)
_NEUTRAL = (
    r"impressions?|remove(?:d|from[a-z]+)?|delete[d]?|skip(?:ped)?|un(?:like|follow|subscribe|favou?rite)(?:e?d)?"
)


def _names(words: str) -> pl.Expr:
    """Whether the type has one of these as a whole word: `order_cancelled` has `cancelled`, `skipper` has no `skip`."""
    return pl.col("event_type").str.contains(rf"(?:^|[^a-z])(?:{words})(?:$|[^a-z])")


def rejection(settings: InterestSettings) -> pl.Expr:
    """Whether each event says that the user does not want the item, unlike an impression, which says nothing."""
    rated_low = pl.lit(False) if settings.min_rating is None else pl.col("rating") < settings.min_rating
    return (_names(_REJECTING) & (interest(settings) == 0)) | rated_low.fill_null(False)


def interest(settings: InterestSettings) -> pl.Expr:
    """The Float32 weight of each event, from its `event_type` and `rating`. Zero is no interest."""
    kind = pl.col("event_type")
    weight = (~_names(f"{_REJECTING}|{_NEUTRAL}")).cast(pl.Float32)
    if settings.type_weights:
        weight = kind.replace_strict(settings.type_weights, default=weight, return_dtype=pl.Float32)
    if settings.min_rating is not None:
        weight = pl.when(pl.col("rating") < settings.min_rating).then(0.0).otherwise(weight)
    return weight.cast(pl.Float32).alias("interest")
