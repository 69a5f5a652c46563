"""How much interest an event shows."""

import polars as pl

from freshrec.pipeline.settings.reading import InterestSettings

# Matched as words, so `order_cancelled` is negative and `skipper` is not.
_NEGATIVE = (
    r"(?:^|[^a-z])(?:cancel(?:l?ed|l?ation)?|return(?:ed)?|refund(?:ed)?|dislike[ds]?|impressions?"
    r"|remove(?:d|from[a-z]+)?|delete[d]?|skip(?:ped)?|hide|dismiss(?:ed)?|block(?:ed)?|downvote[d]?"
    r"|un(?:like|follow|subscribe|favou?rite)(?:e?d)?|thumbs?.?down|not.?interested)(?:$|[^a-z])"
)


def interest(settings: InterestSettings) -> pl.Expr:
    """The Float32 weight of each event, from its `event_type` and `rating`. Zero is no interest."""
    kind = pl.col("event_type")
    weight = (~kind.str.contains(_NEGATIVE)).cast(pl.Float32)
    if settings.type_weights:
        weight = kind.replace_strict(settings.type_weights, default=weight, return_dtype=pl.Float32)
    if settings.min_rating is not None:
        weight = pl.when(pl.col("rating") < settings.min_rating).then(0.0).otherwise(weight)
    return weight.cast(pl.Float32).alias("interest")
