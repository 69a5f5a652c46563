"""Kinds of list. To add one, write its file and name it here."""

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.kinds.again import Again
from freshrec.pipeline.serving.kinds.base import ListKind
from freshrec.pipeline.serving.kinds.for_you import ForYou
from freshrec.pipeline.serving.kinds.new import New
from freshrec.pipeline.serving.kinds.similar import Similar
from freshrec.pipeline.serving.kinds.together import Together
from freshrec.pipeline.serving.kinds.trending import Trending

KINDS: dict[str, ListKind] = {
    "for-you": ForYou(),
    "again": Again(),
    "trending": Trending(),
    "new": New(),
    "similar": Similar(),
    "together": Together(),
}


def kind_named(name: str) -> ListKind:
    if (kind := KINDS.get(name.strip().lower().replace("_", "-"))) is None:
        raise FreshrecError(f"There is no kind {name!r}. Give one of {', '.join(KINDS)}.")
    return kind
