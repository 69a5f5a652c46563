"""How often the user has had each candidate, at several half-lives."""

from freshrec.pipeline.ranking.features.base import EvidenceFeatures


class HistoryFeatures(EvidenceFeatures):
    names = ("count_1h", "count_7d", "count_45d", "count_365d", "count", "share_of_last_visits", "share_of_visits")
    initial_weights = frozendict(count_45d=1.0)
    reason = "seen before"
    source = "history"
    scale = 5
