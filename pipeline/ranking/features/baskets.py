"""How often each candidate was in a basket with the items of a cart."""

from freshrec.pipeline.ranking.features.base import EvidenceFeatures


class BasketFeatures(EvidenceFeatures):
    names = ("share", "close_share", "count", "partners")
    initial_weights = frozendict(share=0.4, close_share=0.4)
    reason = "goes with these items"
    source = "baskets"
    scale = 100
    carts_only = True
