"""A few words for each of a user's interests: the categories, or else the words, that set its items apart."""

from collections import Counter

import numpy as np

from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.signals import terms
from freshrec.pipeline.signals.content import COMMON, Content

_MOST_NAMES = 3
_CLOSE = 0.7
"""A further name joins the label if it has this share of the first one's score."""


def label_groups(groups: list[list[str]], catalogue: Catalogue, content: Content) -> list[str | None]:
    """A label for each group of item ids. Names are added to a label until it differs from the earlier ones."""
    labels: list[list[str]] = []
    for ids in groups:
        entries = catalogue.entries(list(dict.fromkeys(ids)))
        items = catalogue.items[entries[entries > 0] - 1]
        categories = _scored(items["categories"].to_list(), content, "tags")
        words = _scored([[w for w in own if not w.isdigit()] for own in terms.words(items).to_list()], content, "words")
        close = [name for name, score in categories or words if score >= _CLOSE * (categories or words)[0][1]][:2]
        spare = [name for name, _ in (*categories, *words) if name not in close]
        while spare and len(close) < _MOST_NAMES and set(close) in map(set, labels):
            close.append(spare.pop(0))
        labels.append(close)
    return [", ".join(names) or None for names in labels]


def _scored(lists: list[list[str]], content: Content, field: str) -> list[tuple[str, float]]:
    """The names in these items' lists, best first. A good one is common here, and less so in the catalogue."""
    counts = Counter(name for names in lists for name in dict.fromkeys(names))
    usual = content.shares([terms.category_tag(name) if field == "tags" else name for name in counts])
    here = (np.array(list(counts.values())) - 0.8) / max(len(lists), 1)  # One item alone counts for little.
    scores = (here * np.log1p(here / np.maximum(usual, 0.01)) * (usual <= COMMON)).tolist()
    return sorted(
        ((name, score) for name, score in zip(counts, scores, strict=True) if score), key=lambda pair: -pair[1]
    )
