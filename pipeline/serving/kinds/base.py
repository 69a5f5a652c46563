"""What a kind of list decides. The filters, diversity and the places for new items are the same for all."""

from freshrec.pipeline.data.timelines import Queries
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.request import Request


class ListKind:
    def prepare(self, request: Request) -> Request:
        """The request with any rule of this kind added, before its filters are read."""
        return request

    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        """A list of `length` eligible items for each query, or of all that there are."""
        raise NotImplementedError
