"""All of history as slices of users, so that a training from nothing holds only one slice at a time.

A slice has whole timelines, so every event is counted with all that its user did before it. The slices are in the
order in which their users were last seen, so the last one has all of the newest events.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.data.timelines import Exclusion, Timelines
from freshrec.pipeline.progress import track
from freshrec.pipeline.store.tasks import ORIGIN
from freshrec.pipeline.training.scratch import Scratch
from freshrec.pipeline.versions.pruned import without_repeated
from freshrec.pipeline.versions.users import TimelineReader, codes_of

SLICE_EVENTS = 3_000_000
_LEAST_USERS = 8
_SLOTS = 1 << 22


class History:
    """`frames` has the events in any order, as `TimelineReader.weighed` gives them, with any pruned ones."""

    def __init__(self, frames: Iterable[pl.DataFrame], reader: TimelineReader, exclusions: Sequence[Exclusion]) -> None:
        self.liked = 0
        """How many events show interest, and are not muted."""
        self.liked_types: Array = np.zeros(0, np.uint32)
        self._scratch, self._places = Scratch(), list[int]()
        self._held: tuple[int, Timelines] | None = None
        slices = _Slices(frames)
        self.newest_since = slices.newest_since
        """Every event from this time on is in the last slice."""
        for events in slices:
            timelines = reader.timelines_of(without_repeated(events)).excluding(exclusions)
            types = timelines.events.values["type"][timelines.liked]
            self.liked, self.liked_types = self.liked + len(types), unique(np.append(self.liked_types, types))
            self._places.append(self._scratch.put_timelines(timelines))
            del events, timelines  # Before the next slice is read.

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, number: int) -> Timelines:
        """The slice that was asked for last stays in memory, with the columns that were derived from it."""
        place = self._places[number]
        if self._held is None or self._held[0] != place:
            self._held = place, self._scratch.get_timelines(place)
        return self._held[1]

    def __setitem__(self, number: int, timelines: Timelines) -> None:
        """Keep a slice with its new memories."""
        self._places[number] = self._scratch.put_timelines(timelines)


class _Slices:
    """The same events, dealt into slices by when their users were last seen.

    Users are counted in a fixed number of slots, by a hash of their id. Those who share a slot share a slice.
    """

    def __init__(self, frames: Iterable[pl.DataFrame]) -> None:
        unsorted, places = Scratch(), list[int]()
        counts, last_seen = np.zeros(_SLOTS, np.int64), np.zeros(_SLOTS, np.int64)
        for frame in track(frames, "Reading"):
            slots = (codes_of(frame["user_id"]) >> 1) % _SLOTS  # A code's lowest bit is always set.
            np.add.at(counts, slots, 1)
            np.maximum.at(last_seen, slots, frame["timestamp"].to_numpy() - ORIGIN.end)
            places.append(unsorted.put_frame(frame.with_columns(slot=pl.Series(slots))))
        ages = _ages(counts, last_seen)
        self.newest_since = ORIGIN.end + (int(last_seen[ages > 0].max()) + 1 if ages.any() else 0)
        self._scratch, self._places = Scratch(), dict[int, list[int]]()
        for place in places:
            frame = unsorted.get_frame(place)
            age = ages[frame.drop_in_place("slot").to_numpy()]
            for one in unique(age).tolist() or [0]:
                self._places.setdefault(one, []).append(self._scratch.put_frame(frame.filter(age == one)))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for age in sorted(self._places, reverse=True):
            yield pl.concat(map(self._scratch.get_frame, self._places[age]), how="vertical_relaxed")


def _ages(counts: Array, last_seen: Array) -> Array:
    """By slot, 0 for the slice of the users seen last, 1 for the one before it, and so on."""
    used, ages = np.flatnonzero(counts), np.zeros(len(counts), np.int32)
    used = used[np.argsort(-last_seen[used], kind="stable")]
    # One very active id must not fill the newest slice, because the blend is fitted to that slice's users.
    sizes = np.minimum(counts[used], SLICE_EVENTS // _LEAST_USERS)
    age = (np.cumsum(sizes) - sizes) // SLICE_EVENTS
    # Users who were last seen at the same moment as one of the newest slice join it, or it would lack newest events.
    ages[used] = age * (last_seen[used] < last_seen[used[age == 0][-1:]])
    return ages
