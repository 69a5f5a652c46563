"""The settings that decide what a refresh learns. Every version records them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from freshrec.pipeline.errors import FormatError
from freshrec.pipeline.settings.groups import REBUILDS, Group
from freshrec.pipeline.settings.models import CdhrmSettings, KgpatlsSettings
from freshrec.pipeline.settings.reading import InterestSettings
from freshrec.pipeline.settings.updates import FpskdSettings, ImsrSettings


class RecipeSettings(Group):
    model: Annotated[str, REBUILDS] = Field(
        "comirec-sa", description="The model. Unless given, a store keeps the one that it has."
    )
    update: str = Field("imsr", description="The update method. Unless given, a store keeps the one that it has.")
    ranker: Annotated[Literal["blend", "model", "signals"], REBUILDS] = Field(
        "blend", description="Rank by the blend, by the model alone, or by a blend without the model."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds all sampling and initial weights.")


class SignalSettings(Group):
    neighbours: Annotated[int, REBUILDS] = Field(64, ge=1, le=1024, description="Co-visited items kept for each item.")


class IndexSettings(Group):
    index_above: int = Field(
        50_000, ge=256, description="Trained items past which an approximate index adds candidates from the long tail."
    )


class GateSettings(Group):
    queries: int = Field(1000, ge=1, description="Queries of each horizon that a window is scored on.")
    gate: bool = Field(True, description="Refuse a candidate that is clearly worse than the live version.")


class LearningSettings(
    RecipeSettings,
    InterestSettings,
    SignalSettings,
    IndexSettings,
    GateSettings,
    KgpatlsSettings,
    CdhrmSettings,
    ImsrSettings,
    FpskdSettings,
):
    def record(self) -> dict[str, Any]:
        """These settings as a version stores them. None of them is secret."""
        return self.model_dump(mode="json", include=set(LearningSettings.model_fields))


def recorded_settings(record: Mapping[str, Any]) -> LearningSettings:
    """The settings that a version stored. A setting that was added since then has its default."""
    try:
        return LearningSettings(**record)
    except ValidationError as error:
        names = ", ".join(str(problem["loc"][0]) for problem in error.errors())
        raise FormatError.newer(f"A version's setting ({names})") from None
