"""How active the user is. The same for all of a query's candidates, it tells the blend which features to trust."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Events2, Longs1, kernel, longs, records
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.settings.units import DAY, MINUTE, SECOND


class ActivityFeatures(FeatureGroup):
    names = ("idle", "events", "events_30m", "events_30d")

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        queries = inputs.context.queries
        out[:] = _activity(records(inputs.context.history), longs(queries.now), longs(queries.length))


@kernel
def _activity(history: Events2, now: Longs1, length: Longs1) -> Array:
    found = np.empty((4, len(history), 1), np.float32)
    for q in range(len(history)):
        half_hour = month = 0
        for event in history[q]:
            half_hour += event["item"] > 0 and now[q] - event["time"] < 30 * MINUTE
            month += event["item"] > 0 and now[q] - event["time"] < 30 * DAY
        idle = max(now[q] - history[q, 0]["time"], 0) / SECOND
        for n, value in enumerate((idle, float(length[q]), float(half_hour), float(month))):
            found[n, q, 0] = np.log1p(value)
    return found
