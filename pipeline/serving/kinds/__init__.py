"""Kinds of list. To add one, write its file and name it here."""

from freshrec.pipeline.serving.kinds.base import ListKind
from freshrec.pipeline.serving.kinds.for_you import ForYou
from freshrec.pipeline.serving.kinds.similar import Similar

KINDS: dict[str, ListKind] = {"for-you": ForYou(), "similar": Similar()}
