"""The two kinds of topic, and how the records of a poll are read and stored for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from kafka import TopicPartition
from numpy.typing import NDArray

from freshrec.consumers.wire import Decoder
from freshrec.pipeline.ingestion.brokers import for_items_topic
from freshrec.pipeline.ingestion.ingest import Consumed, Counts, ingest
from freshrec.pipeline.ingestion.item_changes import ItemRecord, apply_item_records
from freshrec.pipeline.ingestion.parser import parse_records
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.rejects import with_reasons

type Records = dict[TopicPartition, list[Any]]


class Prepared(NamedTuple):
    save: Callable[[Store, Consumed], Counts]
    """Stores the records and their offsets in one transaction."""
    times: dict[TopicPartition, NDArray[np.int64]]
    """Each partition's event times."""


@dataclass(frozen=True)
class Feed:
    prepare: Callable[[Records, Decoder, ReadingSettings], Prepared]
    of_items: bool = False
    group_suffix: str = ""


def _origin(record: Any) -> str:
    return f"{record.topic}[{record.partition}]@{record.offset}"


def _prepare_events(records: Records, decoder: Decoder, settings: ReadingSettings) -> Prepared:
    """All partitions in one pass, since a pass has a fixed cost."""
    flat = list(chain.from_iterable(records.values()))
    values, problems = decoder.to_json(list(map(attrgetter("value"), flat)))
    parsed = parse_records(values, lambda index: _origin(flat[index]), settings)
    reasons = {_origin(flat[index]): problem for index, problem in problems.items()}
    parsed = replace(parsed, rejects=with_reasons(parsed.rejects, reasons))
    owner = np.repeat(np.arange(len(records)), list(map(len, records.values())))[parsed.places]
    times = parsed.events["timestamp"].to_numpy()
    return Prepared(
        lambda store, progress: ingest(store, parsed, progress),
        {key: times[owner == number] for number, key in enumerate(records)},
    )


def _prepare_items(records: Records, decoder: Decoder, settings: ReadingSettings) -> Prepared:
    """They are parsed as they are stored, because how one is read depends on the catalogue by then."""
    flat = list(chain.from_iterable(records.values()))
    # Only a tombstone's key is read.
    texts, problems = decoder.to_json([one.key if one.value is None else one.value for one in flat])
    changes = [
        ItemRecord(
            (one.topic, one.partition),
            _origin(one),
            key=text if one.value is None else None,
            value=None if one.value is None else text,
            problem=problems.get(index),
        )
        for index, (one, text) in enumerate(zip(flat, texts, strict=True))
    ]
    return Prepared(lambda store, progress: apply_item_records(store, changes, progress, settings), {})


EVENTS = Feed(_prepare_events)
# Read by another group, so that neither a backlog of items nor a missing topic holds up the events.
ITEMS = Feed(_prepare_items, of_items=True, group_suffix="-items")


def feeds_of(settings: Settings) -> dict[Feed, Settings]:
    """The feeds that the settings name, each with the settings by which it is read."""
    feeds = {EVENTS: settings} if settings.topics or not settings.items_topic else {}
    if settings.items_topic:
        # `columns` and `row_filter` describe events.
        feeds[ITEMS] = for_items_topic(settings).replace(columns={}, row_filter=None)
    return feeds
