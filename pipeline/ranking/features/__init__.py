"""Feature groups. To add one, write its file and name it here. A store's blend takes it in at its next refresh."""

from freshrec.pipeline.ranking.features.activity import ActivityFeatures
from freshrec.pipeline.ranking.features.audience import AudienceFeatures
from freshrec.pipeline.ranking.features.base import FeatureGroup
from freshrec.pipeline.ranking.features.baskets import BasketFeatures
from freshrec.pipeline.ranking.features.content import ContentFeatures
from freshrec.pipeline.ranking.features.covisits import CovisitFeatures
from freshrec.pipeline.ranking.features.history import HistoryFeatures
from freshrec.pipeline.ranking.features.intent import IntentFeatures
from freshrec.pipeline.ranking.features.likeness import LikenessFeatures
from freshrec.pipeline.ranking.features.model import ModelFeatures
from freshrec.pipeline.ranking.features.trend import TrendFeatures

FEATURE_GROUPS: dict[str, FeatureGroup] = {
    "trend": TrendFeatures(),
    "covisits": CovisitFeatures(),
    "history": HistoryFeatures(),
    "model": ModelFeatures(),
    "likeness": LikenessFeatures(),
    "activity": ActivityFeatures(),
    "content": ContentFeatures(),
    "audience": AudienceFeatures(),
    "intent": IntentFeatures(),
    "baskets": BasketFeatures(),
}
