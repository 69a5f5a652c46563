"""The settings that decide what a refresh learns. Every version records them."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import NoDecode

from freshrec.pipeline.errors import FormatError
from freshrec.pipeline.settings.groups import REBUILDS, Group
from freshrec.pipeline.settings.models import CdhrmSettings, KgpatlsSettings, TransformerSettings
from freshrec.pipeline.settings.reading import InterestSettings
from freshrec.pipeline.settings.units import DAY, SECOND, Duration
from freshrec.pipeline.settings.updates import FpskdSettings, ImsrSettings


class RecipeSettings(Group):
    model: Annotated[str, REBUILDS] = Field("transformer", description="The model.")
    update: str = Field("imsr", description="The update method.")
    ranker: Annotated[Literal["blend", "model", "signals"], REBUILDS] = Field(
        "blend", description="Rank by the blend, by the model alone, or by a blend without the model."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds all sampling and initial weights.")


class SignalSettings(Group):
    goal: Annotated[tuple[str, ...], NoDecode, REBUILDS] = Field(
        (), description="The event types that lists are ranked and scored for, as `purchase` or `like,share`."
    )
    neighbours: Annotated[int, REBUILDS] = Field(64, ge=1, le=1024, description="Co-visited items kept for each item.")
    exclude_seen: bool | None = Field(
        None, description="Leave out of lists what the user has seen. By default the share of repeats decides."
    )
    trend_half_life: Annotated[Duration | None, REBUILDS] = Field(
        None, ge=SECOND, description="Half-life of what is trending. By default a mixture is fitted to recent events."
    )
    covisit_half_life: Duration = Field(120 * DAY, ge=SECOND, description="Half-life of co-visits.")

    @field_validator("goal", mode="before")
    @classmethod
    def _read_goal(cls, value: object) -> object:
        names = value.split(",") if isinstance(value, str) else value
        return sorted({str(name).strip().lower() for name in names} - {""}) if isinstance(names, Iterable) else names


class IndexSettings(Group):
    index_above: int = Field(
        50_000, ge=256, description="Trained items past which an approximate index adds candidates from the long tail."
    )


class GateSettings(Group):
    queries: int = Field(1000, ge=1, description="Queries of each horizon that a window is scored on.")
    gate: bool = Field(True, description="Refuse weights whose lists are clearly worse, and windows of noise.")


class LearningSettings(
    RecipeSettings,
    InterestSettings,
    SignalSettings,
    IndexSettings,
    GateSettings,
    TransformerSettings,
    KgpatlsSettings,
    CdhrmSettings,
    ImsrSettings,
    FpskdSettings,
):
    def record(self) -> dict[str, Any]:
        """These settings as a version stores them. None of them is secret."""
        return self.model_dump(mode="json", include=set(LearningSettings.model_fields))

    def over(self, record: Mapping[str, Any]) -> LearningSettings:
        """The settings that were given, and for all others the values of a version's record."""
        given = {name: value for name, value in self.record().items() if name in self.model_fields_set}
        return recorded_settings({**record, **given})


def changed_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a version's settings that differ from the defaults."""
    defaults = LearningSettings().record()
    return {name: value for name, value in record.items() if value != defaults.get(name)}


def recorded_settings(record: Mapping[str, Any]) -> LearningSettings:
    """The settings that a version stored. A setting that was added since then has its default."""
    try:
        return LearningSettings(**record)
    except ValidationError as error:
        names = ", ".join(str(problem["loc"][0]) for problem in error.errors())
        raise FormatError.newer(f"A version's setting ({names})") from None
