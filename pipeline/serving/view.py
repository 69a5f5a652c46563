"""A server's disposable cache: the live version, with the events that it does not cover folded in."""

import logging
import threading
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import unique
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.timelines import LEAST_EVENTS, Timelines
from freshrec.pipeline.errors import DamagedVersionError, NotEnoughDataError
from freshrec.pipeline.ingestion.selection import events_after_batch, events_after_version
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.serving.filters import ItemFilters
from freshrec.pipeline.serving.interests import Interest, describe_interests
from freshrec.pipeline.serving.newest import NewestTimelines
from freshrec.pipeline.serving.recommend import Recommendation, recommend
from freshrec.pipeline.serving.request import Options, Request
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.catalogue import read_items
from freshrec.pipeline.store.ledger import read_ledger
from freshrec.pipeline.store.memories import UserRow, read_memories
from freshrec.pipeline.store.senders import read_senders
from freshrec.pipeline.store.versions import Version, read_live, read_version
from freshrec.pipeline.versions.loaded import LoadedVersion
from freshrec.pipeline.versions.recipes import settle_recipe

# Answers wait for a change of up to this size. A larger one is made in slices, or on a second copy of the version.
_EVENTS_IN_PLACE = 5_000
_BYTES_IN_PLACE = 64 << 20
_EVENTS_ON_A_COPY = 500_000

log = logging.getLogger(__name__)


class _Served:
    """One loaded version, and all that is kept in step with its item rows."""

    def __init__(self, loaded: LoadedVersion, catalogue: Catalogue) -> None:
        self.loaded, self.newest = loaded, NewestTimelines(loaded.users)
        self.filters = ItemFilters(loaded.signals, catalogue)

    def fold(self, events: pl.DataFrame, stored: Mapping[str, UserRow]) -> None:
        if events.is_empty():
            return
        timelines, fresh = self.newest.add(events, stored)
        if not len(fresh):
            return
        if self.loaded.version is None:
            self.loaded.signals.decide_repeats(timelines, fresh)
        self.loaded.signals.fold(timelines, fresh)
        self.filters.touch(unique(timelines.item[fresh]))


class View:
    """One thread may `sync` while others answer, if those hold `lock`.

    `sync` never uses the database while it has the lock, so a slow database holds up no answer.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self.catalogue, self.lock = settings, Catalogue(), threading.RLock()
        self.generation = 0
        """Raised whenever the users' rows that were read for this view may no longer be right."""
        self.damage: str | None = None
        """Why the live version is not the one in use."""
        self._current: _Served | None = None
        self._fence = self._batch = -1
        self._streaming, self._sound = False, True

    @property
    def version(self) -> Version | None:
        return self._current.loaded.version if self._current else None

    @property
    def newest(self) -> NewestTimelines:
        return self._served.newest

    @property
    def ranker(self) -> Ranker:
        return self._served.loaded.ranker

    @property
    def model(self) -> Model:
        return self._served.loaded.weights.model

    @property
    def clock(self) -> int:
        """The event time that the signals have reached."""
        return self.ranker.signals.trend.clock

    def timelines(self, conn: Connection, users: Sequence[str]) -> Timelines:
        """These distinct users up to their newest event."""
        return self.newest.of(read_memories(conn, self.version, users), users)

    def recommend(self, request: Request, timelines: Timelines) -> list[Recommendation]:
        number = self.version.number if self.version else None
        return recommend(request, timelines, self.ranker, self._served.filters, self._moment, number)

    def recommend_to_visitor(self, request: Request) -> Recommendation:
        """For someone of whom only the request's items are known."""
        (answer,) = self.recommend(request, self.newest.of_visitor(request.items, self.ranker.signals))
        return msgspec.structs.replace(answer, user_id=None)

    def interests(self, timelines: Timelines) -> list[Interest]:
        search = self._served.filters.narrow(self.ranker.default_search(), Options(), self._moment)
        return describe_interests(self.model, self.ranker.signals, search, timelines)

    def sync(self, conn: Connection) -> None:
        """Catch up with the store's catalogue, live version and events."""
        live, ledger = read_live(conn), read_ledger(conn)
        if ledger.revision != self.catalogue.revision:
            self._update_catalogue(read_items(conn, self.catalogue.revision), ledger.revision)
        if (live.fence, ledger.batch) == (self._fence, self._batch):
            return
        if not live.version and ledger.events < LEAST_EVENTS and self._current is None:
            return
        fence, self._fence = self._fence, -1  # If this fails half way, the next call starts from the version.
        self._streaming = self._streaming or bool(read_senders(conn))
        if live.fence == fence:
            for part in _slices(events_after_batch(conn, self._batch), _EVENTS_IN_PLACE):
                stored = _stored(conn, self.version, part)
                with self.lock:
                    self._served.fold(part, stored)
        else:
            try:
                self._start_from(conn, read_version(conn, live.version) if live.version else None)
                self.damage = None
            except DamagedVersionError as error:
                if self._current is None:
                    raise
                log.error("%s Until then the last sound version answers.", error)
                self._start_from(conn, self.version)
                self.damage = str(error)
        self._fence, self._batch = live.fence, ledger.batch

    @property
    def _served(self) -> _Served:
        if self._current is None:
            raise NotEnoughDataError(
                "There is not enough data to recommend from. Load a log with `freshrec replay FILE`, "
                "or start `freshrec run` on a topic."
            )
        return self._current

    @property
    def _moment(self) -> int:
        """The time for availability dates: the present for a store that is fed live, else the log's end."""
        return wall_clock() if self._streaming else self.clock

    def _update_catalogue(self, changed: pl.DataFrame, revision: int) -> None:
        catalogue, names = self.catalogue.updated(changed, revision), changed["item_id"].to_list()
        filters = None
        if self._current:
            catalogue.showable((), catalogue.period(self._moment))  # Made here, so that no answer waits for it.
            filters = ItemFilters(self.ranker.signals, catalogue) if len(names) > _EVENTS_IN_PLACE else None
        with self.lock:
            self.catalogue = catalogue
            if self._current and filters:
                self._current.filters = filters
            elif self._current:
                self._current.filters.set_catalogue(catalogue, names)

    def _start_from(self, conn: Connection, version: Version | None) -> None:
        events, settings = events_after_version(conn, version), self._settings
        if version and self._can_move_to(version) and len(events) <= 4 * _EVENTS_IN_PLACE:
            self._move(conn, version, events)
            return
        if version:
            served = _Served(LoadedVersion.load(conn, version, settings), self.catalogue)
        else:
            served = _Served(LoadedVersion(settle_recipe(conn, settings), settings), self.catalogue)
        for part in _slices(events, _EVENTS_ON_A_COPY):
            served.fold(part, _stored(conn, version, part))
        with self.lock:
            # `old` keeps the last version alive until the lock is released, because freeing it takes time.
            old, self._current, self._sound = self._current, served, True
            self.generation += 1
        del old

    def _can_move_to(self, version: Version) -> bool:
        if not (self._sound and self.version and self._served.loaded.is_behind(version)):
            return False
        return version.checkpoint.deltas_size - self.version.checkpoint.deltas_size <= _BYTES_IN_PLACE

    def _move(self, conn: Connection, version: Version, events: pl.DataFrame) -> None:
        """Read the deltas, and then turn the version in use into this one, in one step."""
        served, loaded = self._served, self._served.loaded
        pieces, stored = loaded.read_deltas(conn, version), _stored(conn, version, events)
        with self.lock:
            self._sound = False
            renamed = loaded.move_to(version, pieces)
            served.newest = NewestTimelines(loaded.users)
            served.filters.drop_domain_masks()
            served.filters.touch(np.array(renamed, np.int64))
            served.fold(events, stored)
            self._sound, self.generation = True, self.generation + 1


def _slices(events: pl.DataFrame, size: int) -> list[pl.DataFrame]:
    return [events] if len(events) <= size else list(events.sort("timestamp").iter_slices(size))


def _stored(conn: Connection, version: Version | None, events: pl.DataFrame) -> dict[str, UserRow]:
    return read_memories(conn, version, events["user_id"].unique().to_list())
