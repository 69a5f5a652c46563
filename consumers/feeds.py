"""The two kinds of topic, and how the records of a poll are read and stored for each."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from kafka import TopicPartition
from numpy.typing import NDArray

from freshrec.pipeline.ingestion.ingest import Consumed, Counts, ingest
from freshrec.pipeline.ingestion.item_changes import ItemRecord, apply_item_records
from freshrec.pipeline.ingestion.parser import parse_records
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.store.database import Store

type Records = dict[TopicPartition, list[Any]]


class Prepared(NamedTuple):
    save: Callable[[Store, Consumed], Counts]
    """Stores the records and their offsets in one transaction."""
    times: dict[TopicPartition, NDArray[np.int64]]
    """Each partition's event times."""


@dataclass(frozen=True)
class Feed:
    prepare: Callable[[Records, ReadingSettings], Prepared]
    of_items: bool = False
    group_suffix: str = ""


def _origin(record: Any) -> str:
    return f"{record.topic}[{record.partition}]@{record.offset}"


def _prepare_events(records: Records, settings: ReadingSettings) -> Prepared:
    """All partitions in one pass, since a pass has a fixed cost."""
    flat = list(chain.from_iterable(records.values()))
    parsed = parse_records(list(map(attrgetter("value"), flat)), lambda index: _origin(flat[index]), settings)
    owner = np.repeat(np.arange(len(records)), list(map(len, records.values())))[parsed.places]
    times = parsed.events["timestamp"].to_numpy()
    return Prepared(
        lambda store, progress: ingest(store, parsed, progress),
        {key: times[owner == number] for number, key in enumerate(records)},
    )


def _prepare_items(records: Records, settings: ReadingSettings) -> Prepared:
    """They are parsed as they are stored, because how one is read depends on the catalogue by then."""
    flat = [
        ItemRecord((key.topic, key.partition), _origin(one), one.key, one.value)
        for key, own in records.items()
        for one in own
    ]
    return Prepared(lambda store, progress: apply_item_records(store, flat, progress, settings), {})


EVENTS = Feed(_prepare_events)
ITEMS = Feed(_prepare_items, of_items=True, group_suffix="-items")
