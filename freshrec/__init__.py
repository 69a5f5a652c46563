"""freshrec keeps a recommender fresh from a stream of events. This package is its only documented import."""

from freshrec.pipeline.errors import FreshrecError, NotEnoughDataError, NotFoundError

# Imported on first use, so that the command line starts quickly.
lazy from freshrec.api.backtest import backtest
lazy from freshrec.api.recommender import Freshrec
lazy from freshrec.producers.simulator import Shop, simulate

__all__ = ["Freshrec", "FreshrecError", "NotEnoughDataError", "NotFoundError", "Shop", "backtest", "simulate"]
