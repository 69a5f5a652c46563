"""Kafka to the store, exactly once."""

from freshrec.consumers.service import consume

__all__ = ["consume"]
