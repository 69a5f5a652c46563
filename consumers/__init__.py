"""Kafka to the store, exactly once."""

from freshrec.consumers.rereading import reread
from freshrec.consumers.service import consume

__all__ = ["consume", "reread"]
