"""Kinds of list. To add one, write its file and name it here. A request can be checked without importing any."""

from collections.abc import Callable

from freshrec.pipeline.errors import FreshrecError
lazy from freshrec.pipeline.serving.kinds.again import Again
lazy from freshrec.pipeline.serving.kinds.base import ListKind
lazy from freshrec.pipeline.serving.kinds.for_you import ForYou
lazy from freshrec.pipeline.serving.kinds.new import New
lazy from freshrec.pipeline.serving.kinds.similar import Similar
lazy from freshrec.pipeline.serving.kinds.together import Together
lazy from freshrec.pipeline.serving.kinds.trending import Trending

KINDS: dict[str, Callable[[], ListKind]] = {
    "for-you": lambda: ForYou(),
    "again": lambda: Again(),
    "trending": lambda: Trending(),
    "new": lambda: New(),
    "similar": lambda: Similar(),
    "together": lambda: Together(),
}


def kind_name(given: str) -> str:
    if (name := given.strip().lower().replace("_", "-")) not in KINDS:
        raise FreshrecError(f"There is no kind {given!r}. Give one of {', '.join(KINDS)}.")
    return name
