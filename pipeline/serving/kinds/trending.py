"""What is trending, in the same order for everyone."""

from freshrec.pipeline.data.timelines import Queries
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.kinds.base import ListKind
from freshrec.pipeline.serving.request import Request


class Trending(ListKind):
    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        return ranker.trending(queries, search, length, explain=request.explain)
