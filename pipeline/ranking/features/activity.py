"""How active the user is. The same for all of a query's candidates, it tells the blend which features to trust."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.settings.units import DAY, MINUTE, SECOND


class ActivityFeatures(FeatureGroup):
    names = ("idle", "events", "events_30m", "events_30d")

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        context = inputs.context
        real, age = context.history["item"] > 0, context.age
        lately = [(real & (age < span)).sum(1) for span in (30 * MINUTE, 30 * DAY)]
        out[:] = np.log1p(np.stack([age[:, 0] / SECOND, context.queries.length, *lately], 1))[:, None]
