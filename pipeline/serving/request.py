"""The one request. Python, the command line, HTTP and `export` all take their options from this declaration."""

from typing import Annotated, Self, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from freshrec.pipeline.data.ids import MAX_ID_BYTES, normalise_id
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.kinds import KINDS, kind_name
from freshrec.pipeline.serving.pairs import as_text, pairs

MAX_K = 1000
MAX_AUDIENCE = 10_000_000
MAX_EXCLUDED = 100_000
MAX_CATEGORIES = MAX_RULES = 100
MAX_BOOSTS = 20
MAX_DIVERSE_PAGES = 25
MAX_CONDITION = 4000
MAX_VALUES = 10_000

Label = Annotated[str, Field(max_length=MAX_ID_BYTES)]
ItemId = Annotated[Label, AfterValidator(normalise_id)]
ConditionText = Annotated[str, Field(min_length=1, max_length=MAX_CONDITION)]
Factor = Annotated[float, Field(ge=1e-6, le=1e6)]
Place = Annotated[int, Field(ge=1, le=2 * MAX_K)]
Text = Annotated[str, Field(max_length=MAX_CONDITION)]
Value = Annotated[tuple[Text, ...], Field(max_length=MAX_VALUES)] | Text | None


class Options(BaseModel):
    """What a caller may ask of any list. A new field here appears at every front door."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    kind: Annotated[Label, AfterValidator(kind_name)] = Field("for-you", description=f"One of {', '.join(KINDS)}.")
    items: tuple[ItemId, ...] = Field(
        (), max_length=MAX_K, description="The product page, the cart, or what was just seen, oldest first."
    )
    k: int = Field(20, ge=1, le=MAX_K, description="How many items.")
    category: tuple[Label, ...] = Field(
        (), max_length=MAX_CATEGORIES, description="Only items in one of these categories."
    )
    domain: Label | None = Field(None, description="Only items of this domain.")
    exclude: tuple[ItemId, ...] = Field((), max_length=MAX_EXCLUDED, description="Leave these items out.")
    exclude_seen: bool | None = Field(
        None, description="Leave out what the user has seen. By default the log's share of repeats decides."
    )
    diversity: float = Field(0.0, ge=0, le=1, description="From 0, relevance alone, to 1, the most categories.")
    untouched: int = Field(0, ge=0, le=MAX_K, description="Last places for catalogue items that have no event yet.")
    among: tuple[ItemId, ...] | None = Field(
        None, max_length=MAX_K, description="Rank these items instead of the catalogue."
    )
    where: ConditionText | None = Field(None, description="A SQL condition on the catalogue, as in `price > 5`.")
    params: Annotated[tuple[tuple[Label, Value], ...], pairs(str.partition, as_text)] = Field(
        (), max_length=MAX_RULES, description="The value of each `:name` in a condition, as NAME=VALUE."
    )
    boost: Annotated[tuple[tuple[ConditionText, Factor], ...], pairs(str.rpartition)] = Field(
        (),
        max_length=MAX_BOOSTS,
        description="A factor on the odds of the items that meet a condition, as CONDITION=FACTOR.",
    )
    pin: Annotated[tuple[tuple[ItemId, Place], ...], pairs(str.rpartition)] = Field(
        (), max_length=MAX_RULES, description="Put an item at a place, from 1, if it is eligible, as ITEM=PLACE."
    )
    max_per: Annotated[tuple[tuple[Label, Place], ...], pairs(str.rpartition)] = Field(
        (), max_length=MAX_BOOSTS, description="The most items with the same value in a column, as COLUMN=COUNT."
    )
    offset: int = Field(0, ge=0, le=MAX_K, description="Skip this many items, for a further page.")
    fields: tuple[Label, ...] = Field((), max_length=MAX_RULES, description="Columns to return with each item.")
    explain: bool = Field(False, description="Say why each item is there.")


LIST_OPTIONS = frozenset(
    name
    for name, field in Options.model_fields.items()
    if tuple in map(get_origin, (field.annotation, *get_args(field.annotation)))
)
"""The options that take several values."""
PAIR_OPTIONS = frozenset({"params", "boost", "pin", "max_per"})
"""Those of them that give a value for each of some names."""


class Request(Options):
    """The options, once they have been checked against each other."""

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if len({place for _, place in self.pin}) < len(self.pin):
            raise FreshrecError("pin puts two items at one place.")
        if self.diversity and self.offset > MAX_DIVERSE_PAGES * self.k:
            raise FreshrecError(f"With diversity, offset may be at most {MAX_DIVERSE_PAGES} times k.")
        if self.untouched > self.k:
            raise FreshrecError(f"untouched must be from 0 to k, not {self.untouched}.")
        return self
