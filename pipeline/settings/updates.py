"""Settings of the training loop and of the update methods."""

from typing import Literal

from pydantic import Field

from freshrec.pipeline.settings.groups import Group


class TrainingSettings(Group):
    epochs: int = Field(3, ge=1, description="Passes over a window in an update. The transformer may make fewer.")
    base_epochs: int = Field(8, ge=1, description="Passes over the history in a training from nothing.")
    max_examples: int = Field(1_000_000, ge=100, description="Newest events that one refresh trains on.")
    stride: int = Field(
        4, ge=1, le=8, description="A pass makes one example for this many events, except for the transformer."
    )
    batch_size: int = Field(256, ge=1, description="Examples in a training step.")
    negatives: int = Field(256, ge=1, description="Negative items shared by a training step.")
    learning_rate: float = Field(0.2, gt=0, description="Adagrad's rate for embeddings.")
    dense_learning_rate: float = Field(0.003, gt=0, description="Adam's rate for all other weights.")
    weight_decay: float = Field(0.0005, ge=0, lt=1, description="Shrinks an embedding each time it is trained.")
    exemplars: int = Field(2000, ge=0, description="Past examples kept to be learned from again.")


class ImsrSettings(TrainingSettings):
    detect: Literal["count", "mean", "off"] = Field(
        "count", description="IMSR's detector fires on a count of unclaimed items, or on their mean claim."
    )
    detect_items: int = Field(5, ge=1, description="Unclaimed items in a refresh that make a new interest.")
    detect_quantile: float = Field(
        0.1, gt=0, lt=1, description="An item is unclaimed below this quantile of the claims on known items."
    )
    new_interests: int = Field(3, ge=1, le=8, description="Vectors that IMSR adds when its detector fires.")
    max_interests: int = Field(10, ge=1, le=64, description="Most interests in a user's memory.")
    project: bool = Field(True, description="IMSR projects new vectors away from old ones, and trims them.")
    trim: float = Field(0.3, ge=0, le=1, description="Least share of its length that a new vector must keep.")
    retain: float = Field(0.01, ge=0, description="Weight of IMSR's retainer in the loss.")


class FpskdSettings(TrainingSettings):
    accurate_share: float = Field(
        0.8, ge=0, le=1, description="Share of FPSKD's exemplars that are the best predicted, not the worst."
    )
    distillation: float = Field(0.8, ge=0, description="Base weight of FPSKD's distillation in the loss.")
