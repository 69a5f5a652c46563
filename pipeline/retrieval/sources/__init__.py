"""Candidate sources. To add one, write its file and name it here. A store uses it from its next refresh on."""

from freshrec.pipeline.retrieval.sources import baskets, content, covisits, history, model, trending
from freshrec.pipeline.retrieval.sources.base import CandidateSource

SOURCES: dict[str, CandidateSource] = {
    "trending": trending.propose,
    "covisits": covisits.propose,
    "history": history.propose,
    "model": model.propose,
    "content": content.propose,
    "baskets": baskets.propose,
}
