"""Which candidate sources propose the item that comes next."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from unittest import mock

from freshrec.pipeline.evaluation.scoring import Window, WindowScores, score_window
from freshrec.pipeline.ranking import scorers
from freshrec.pipeline.retrieval.candidates import Candidates, find_candidates
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import CandidateSource
from freshrec.pipeline.training import learning

QUERIES, ANY = "queries", "any"


@contextmanager
def counting_targets(since: int) -> Iterator[Counter[str]]:
    """Count the next-event queries that refreshes score from a time on, and those whose next item is a candidate.

    It counts under each source that proposed the item, and under `only` that source if no other did.
    """
    counts: Counter[str] = Counter()

    def find(sources: Mapping[str, CandidateSource], context: Context, search: Search) -> Candidates:
        proposals = {name: propose(context, search) for name, propose in sources.items()}
        found = find_candidates({name: lambda *_, one=one: one for name, one in proposals.items()}, context, search)
        queries, timelines = context.queries, context.queries.timelines
        next_event, target = timelines.time[queries.stop] == queries.now, timelines.item[queries.stop, None]
        hit = next_event & (found.items == target).any(1)
        by = {name: hit & (one.items == target).any(1) for name, one in proposals.items()}
        alone = sum(by.values()) == 1
        counts.update({QUERIES: next_event.sum(), ANY: hit.sum()} | {name: own.sum() for name, own in by.items()})
        counts.update({f"only {name}": (own & alone).sum() for name, own in by.items()})
        return found

    def score(ranker: object, window: Window, *arguments: object) -> WindowScores:
        with mock.patch.object(scorers, "find_candidates", find if window.start >= since else find_candidates):
            return score_window(ranker, window, *arguments)

    with mock.patch.object(learning, "score_window", score):
        yield counts
