"""How much interest an event shows."""

import polars as pl

from freshrec.pipeline.settings.reading import InterestSettings

_REJECTING = r"cancel|return|refund|dislike|hide|hidden|dismiss|block|down.?vote|thumbs?.?down|(?:not.?|un)interested"
_NEUTRAL = (
    r"impression|remove|delete|skip|un(?:like|follow|subscribe|favou?rite|save|bookmark|wish)"
    r"|view.?(?:item.?list|promotion|search.?results)|(?:product.?list|promotion).?viewed|product.?list.?filtered"
)
# Words that have one of those in them, and mean something else.
_HARMLESS = (
    r"un(?:block|hid|cancel|delete|dislike|dismiss|skip)|(?:refund|return|cancell?|skipp)able|skipper|returning"
    r"|blockbuster|blockchain|adblock|hideout|impressionis|unlikely|(?:returns|blocks|remover)(?:$|[^a-z])"
)


def _names(words: str) -> pl.Expr:
    """Whether the type has one of these. It is stored in lower case, so `OrderCancelled` has no break between words."""
    return pl.col("event_type").str.replace_all(_HARMLESS, " ").str.contains(words)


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
