"""How much of what was bought with a cart's items, or by shoppers with such carts, each candidate is."""

from freshrec.pipeline.ranking.features.base import EvidenceFeatures
from freshrec.pipeline.retrieval.baskets import EVIDENCE


class BasketFeatures(EvidenceFeatures):
    names = EVIDENCE
    initial_weights = frozendict(pairs=0.4, near_baskets=0.2, nearest_baskets=0.1, shoppers=0.5, category_pairs=0.3)
    reason = "goes with these items"
    source = "baskets"
    scale = 5000
    carts_only = True
