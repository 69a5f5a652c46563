"""A log in a temporary file, of which a backtest holds only the newest events and the users whom it asks about."""

from collections.abc import Collection, Iterator

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array, concatenate, look_up, rank_in_run
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.progress import track
from freshrec.pipeline.store.events import stream_events, time_before
from freshrec.pipeline.store.tasks import ORIGIN
from freshrec.pipeline.training import history
from freshrec.pipeline.training.scratch import Scratch
from freshrec.pipeline.versions.users import TimelineReader


class Log:
    def __init__(self, conn: Connection, reader: TimelineReader, first_window: int) -> None:
        start = time_before(conn, first_window, history.SLICE_EVENTS)
        self.recent_since = ORIGIN.end if start is None else start
        """The recent events are those of the windows, and a slice of history before them."""
        self._reader, self._scratch, self._older_counts = reader, Scratch(), dict[float, Array]()
        spans = track(stream_events(conn, ORIGIN.end), "Reading")
        self._places = [self._scratch.put_timelines(reader.timelines_of(reader.weighed(span))) for span in spans]

    def timelines(self, since: int, whole: Collection[str] = (), begun: Collection[str] = ()) -> Timelines:
        """The events from `since` on, with all those of the users `whole`, and the first liked one of those `begun`."""
        wanted, waiting, numbers = set(whole), set(begun), dict[str, int]()
        owners, records = list[Array](), list[Array]()
        for span in self._spans():
            kept = (span.time >= since) | _is_of(span, wanted)
            liked = np.flatnonzero(_is_of(span, waiting) & (span.weight > 0))
            kept[first := liked[rank_in_run(span.owner[liked]) == 0]] = True
            waiting.difference_update(span.users[user] for user in span.owner[first].tolist())
            own, owner = np.unique(span.owner[kept], return_inverse=True)
            met = [numbers.setdefault(span.users[user], len(numbers)) for user in own.tolist()]
            owners.append(np.array(met, np.int32)[owner])
            records.append(span.events.values.compress(kept))
        users = sorted(numbers)
        places = np.argsort(look_up(numbers, users))
        return self._reader.decode({}, users).merged(places[np.concatenate(owners)], concatenate(records))[0]

    def older_counts(self, half_life: float) -> Array:
        """By item, the weight of the events before `recent_since`, decayed to that moment."""
        if half_life not in self._older_counts:
            counts = np.zeros(len(self._reader.vocabularies.items))
            for span in self._spans():
                if not (older := span.time < self.recent_since).any():
                    break
                weights = span.weight[older] * time_decay(span.time[older] - self.recent_since, half_life)
                counts += np.bincount(span.item[older], weights, len(counts))
            self._older_counts[half_life] = counts
        return self._older_counts[half_life]

    def _spans(self) -> Iterator[Timelines]:
        return map(self._scratch.get_timelines, self._places)


def time_decay(offsets: Array, half_life: float) -> Array:
    """What is left, at some moment, of events at these negative offsets from it."""
    left: Array = np.exp2(np.maximum(offsets / half_life, -900))
    return left


def _is_of(timelines: Timelines, users: set[str]) -> Array:
    """Whether each event belongs to one of these users."""
    theirs: Array = np.fromiter(map(users.__contains__, timelines.users), bool)[timelines.owner]
    return theirs
