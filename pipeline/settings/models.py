"""Settings of the models."""

from typing import Annotated, Literal

from pydantic import Field

from freshrec.pipeline.settings.groups import REBUILDS, Group
from freshrec.pipeline.settings.units import MINUTE, Duration
from freshrec.pipeline.settings.updates import TrainingSettings

Fusion = Literal["concat", "product", "mixed", "all"]


class ModelSettings(Group):
    dimension: Annotated[int, REBUILDS] = Field(
        64, ge=4, le=1024, description="Length of an item's or an interest's vector."
    )
    interests: Annotated[int, REBUILDS] = Field(
        4, ge=1, le=16, description="Interests that a user has before IMSR adds any. The transformer may have fewer."
    )
    history: Annotated[int, REBUILDS] = Field(
        50, ge=1, le=1000, description="Newest events of a user that the model reads."
    )
    history_window: Duration | None = Field(
        None, gt=0, description="Let the model read only the events of the user's latest window of this length."
    )
    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout on history items and on interests.")


class TransformerSettings(ModelSettings):
    layers: Annotated[int, REBUILDS] = Field(2, ge=1, le=8, description="The transformer's layers.")
    heads: Annotated[int, REBUILDS] = Field(2, ge=1, le=8, description="Attention heads in each of its layers.")


class KgpatlsSettings(ModelSettings, TrainingSettings):
    hops: Annotated[int, REBUILDS] = Field(
        1, ge=1, le=3, description="KGPATLS's graph layers. Each multiplies its cost."
    )
    graph_neighbours: Annotated[int, REBUILDS] = Field(
        8, ge=1, le=32, description="Neighbours that KGPATLS keeps for each entity."
    )
    neighbour_weight: Annotated[Literal["preference", "relation"], REBUILDS] = Field(
        "preference",
        description="Weigh a neighbour by user, relation and entity, or as KGCN does by user and relation.",
    )
    short_term: Annotated[int, REBUILDS] = Field(
        6, ge=0, le=50, description="Newest items in KGPATLS's short-term interest."
    )
    liked_rating: Annotated[float | None, REBUILDS] = Field(
        None, description="Least rating that KGPATLS and the AUC count as liked. By default, the mean rating."
    )


class CdhrmSettings(ModelSettings):
    session_gap: Annotated[Duration, REBUILDS] = Field(
        30 * MINUTE, description="A pause that ends a session that has no id."
    )
    sessions: int = Field(6, ge=1, le=100, description="Newest sessions that CDHRM reads on top of a memory.")
    fusion: Annotated[Fusion, REBUILDS] = Field(
        "all", description="How CDHRM joins session a and user b: [a;b], a*b, [a;a*b] or [a;b;a*b]."
    )
