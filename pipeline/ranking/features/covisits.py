"""How often each candidate is visited together with the user's recent items."""

from freshrec.pipeline.ranking.features.base import EvidenceFeatures


class CovisitFeatures(EvidenceFeatures):
    names = ("after", "near", "near_newest", "near_in_time")
    initial_weights = frozendict(after=0.3, near=0.3)
    reason = "goes with recent items"
    source = "covisits"
    scale = 300
