"""A server's disposable cache: the live version, with the events that it does not cover folded in."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.merges import Merges
from freshrec.pipeline.data.tables import Piece
from freshrec.pipeline.data.timelines import LEAST_EVENTS, Shown, Timelines
from freshrec.pipeline.errors import DamagedVersionError, NotEnoughDataError
from freshrec.pipeline.ingestion.selection import events_after_version
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.retrieval.baskets import Baskets
from freshrec.pipeline.serving.answers import Recommendation
from freshrec.pipeline.serving.audience import wanting
from freshrec.pipeline.serving.baskets import read_baskets
from freshrec.pipeline.serving.fatigue import read_shown, shown_late
from freshrec.pipeline.serving.filters import ItemFilters
from freshrec.pipeline.serving.interests import Interest, describe_interests
from freshrec.pipeline.serving.kinds import KINDS
from freshrec.pipeline.serving.newest import NewestTimelines
from freshrec.pipeline.serving.recommend import recommend
from freshrec.pipeline.serving.request import Options, Request
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.signals.content import UNUSED
from freshrec.pipeline.store.catalogue import read_items
from freshrec.pipeline.store.events import read_batches
from freshrec.pipeline.store.ledger import Ledger, read_ledger
from freshrec.pipeline.store.memories import Exclusion, UserRow, list_users, read_exclusions, read_memories
from freshrec.pipeline.store.merges import merged_until, merges_between, with_owners
from freshrec.pipeline.store.senders import read_senders
from freshrec.pipeline.store.versions import Live, Version, read_live, read_version
from freshrec.pipeline.versions.cached import is_outgrown, load_catalogue, load_version
from freshrec.pipeline.versions.exclusions import apply_exclusions, exclusions_changed
from freshrec.pipeline.versions.loaded import LoadedVersion
from freshrec.pipeline.versions.merges import apply_merges
from freshrec.pipeline.versions.recipes import check_names, settle_recipe

# Answers wait for a change of up to this size. A larger one is made in slices, or on a second copy of the version.
_EVENTS_IN_PLACE = 5_000
_BYTES_IN_PLACE = 64 << 20
_EVENTS_ON_A_COPY = 500_000

log = logging.getLogger(__name__)


class _Served:
    """One loaded version, and all that is kept in step with its item rows."""

    def __init__(self, loaded: LoadedVersion, catalogue: Catalogue, exclusions: list[Exclusion]) -> None:
        self.loaded, self.newest, self.exclusions = loaded, NewestTimelines(loaded.users), exclusions
        self.filters = ItemFilters(loaded.signals, catalogue)
        self.baskets: Baskets | None = None

    def fold(self, events: pl.DataFrame, stored: Mapping[str, UserRow]) -> None:
        if events.is_empty():
            return
        timelines, fresh = self.newest.add(events, stored)
        if not len(fresh):
            return
        timelines = timelines.excluding(self.exclusions)
        if self.loaded.version is None:
            self.loaded.signals.observe(timelines, fresh)
        self.loaded.signals.fold(timelines, fresh)
        self.filters.touch(unique(timelines.item[fresh]))

    def merge(self, merges: Merges, stored: Mapping[str, UserRow]) -> None:
        """Call this before folding events whose users these merges have decided."""
        if not merges:
            return
        timelines = apply_merges(merges, self.newest.of(stored, merges.ids), self.exclusions, self.loaded.signals)
        self.newest.rewrite(timelines)
        if self.exclusions:
            self.filters.touch(unique(timelines.item))

    def describe(self, items: pl.DataFrame, revision: int) -> None:
        """Take changed catalogue items into the signals' content."""
        if (content := self.loaded.signals.content).revision != UNUSED:
            self.filters.touch(content.describe(items, revision))


class View:
    """One thread may `sync` while others answer, if those hold `lock`.

    `sync` never uses the database while it has the lock, so a slow database holds up no answer.
    """

    def __init__(self, settings: Settings) -> None:
        check_names(settings)
        self._settings, self.catalogue, self.lock = settings, Catalogue(), threading.RLock()
        self.generation = 0
        """Raised whenever the users' rows that were read for this view may no longer be right."""
        self.damage: str | None = None
        """Why the live version is not the one in use."""
        self.on_shown: Callable[[Sequence[str]], None] = lambda _: None
        """Is called with the users for whom `shown` may have changed before its time."""
        self._current: _Served | None = None
        self._stamp = b""
        self._synced: tuple[Live, Ledger] | None = None
        """What the store's counters were at the last sync."""
        self._streaming, self._sound, self._changes = False, True, 0
        self._needs_baskets = False
        self._baskets_generation: int | None = None
        """The generation that the baskets are of. None until they have been read."""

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

    @property
    def state(self) -> tuple[int, int]:
        """While this stays the same, a request gives the same answer for the same timeline. It needs no lock."""
        return self._changes, self.catalogue.period(wall_clock()) if self._streaming else -1

    def timelines(self, conn: Connection, users: Sequence[str]) -> Timelines:
        """These distinct users up to their newest event."""
        return replace(self.newest.of(read_memories(conn, self.version, users), users), shown=self.shown(conn, users))

    def shown(self, conn: Connection, users: Sequence[str]) -> dict[str, Shown]:
        return read_shown(conn, users, self.moment, self._settings) if self._current else {}

    def users(self, conn: Connection) -> list[str]:
        """All who have an event, sorted."""
        return self.newest.with_events(list_users(conn, self.version) if self.version else ())

    def recommend(self, request: Request, timelines: Timelines) -> list[Recommendation]:
        request, number = self._with_settings(request), self.version.number if self.version else None
        ranker = replace(self.ranker, baskets=self._served.baskets)
        return recommend(request, timelines, ranker, self._served.filters, self.moment, number)

    def prepare_for(self, request: Request) -> bool:
        """From now on, load what such a request needs. True if it has to wait for the next `sync`."""
        if not KINDS[request.kind]().needs_baskets:
            return False
        self._needs_baskets = True
        return self._baskets_generation is None

    def wanting(self, item: str, exclude_seen: bool | None, timelines: Timelines) -> Array:
        request = self._with_settings(Request(exclude_seen=exclude_seen))
        search = self._served.filters.narrow(self.ranker.default_search(), request, self.moment)
        excluded = {user for user, start, end in self._served.exclusions if start is None and end is None}
        kept = np.array([user not in excluded for user in timelines.users], bool)
        return np.where(kept, wanting(item, timelines, self.ranker, search), np.nan)

    def unmatched(self, options: Options) -> dict[str, list[str]]:
        return self._served.filters.unmatched(options) or {}

    def interests(self, timelines: Timelines) -> list[Interest]:
        search = self._served.filters.narrow(self.ranker.default_search(), Request(), self.moment)
        return describe_interests(self.model, self.ranker.signals, self.catalogue, search, timelines)

    def sync(self, conn: Connection) -> None:
        """Catch up with the store's catalogue, live version, merges and events."""
        live, ledger = read_live(conn), read_ledger(conn)
        changed = self._sync_catalogue(conn, ledger)
        if not live.version and ledger.events < LEAST_EVENTS and self._current is None:
            return
        synced, self._synced = self._synced, None  # If this fails half way, the next call starts from the version.
        if synced is None or synced[0] != live or not self._follow(conn, synced[1], ledger, changed):
            self._streaming = bool(read_senders(conn))
            try:
                self._start_from(conn, read_version(conn, live.version) if live.version else None)
                self.damage = None
            except DamagedVersionError as error:
                if self._current is None:
                    raise
                log.error("%s Until then the last sound version answers.", error)
                self._start_from(conn, self.version)
                self.damage = str(error)
        self._synced = live, ledger
        if self._needs_baskets and self._baskets_generation != self.generation:
            baskets = read_baskets(conn, self._served.loaded)
            with self._changing():
                self._served.baskets, self._baskets_generation = baskets, self.generation

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Every change to what answers are made from happens in this block, so that `state` follows it."""
        with self.lock:
            self._changes += 1
            yield

    def _with_settings(self, request: Request) -> Request:
        if request.exclude_seen is None and self._settings.exclude_seen is not None:
            return request.model_copy(update={"exclude_seen": self._settings.exclude_seen})
        return request

    def _follow(self, conn: Connection, before: Ledger, now: Ledger, changed: pl.DataFrame | None) -> bool:
        """Take in changed items, new merges and events. False if they do not lead here, as after a restored backup."""
        if changed is None or now.merged_until < before.merged_until:
            return False
        for part in changed.iter_slices(_EVENTS_IN_PLACE):
            with self._changing():
                self._served.describe(part, now.revision)
        if merges := merges_between(conn, before.merged_until, now.merged_until):
            stored = read_memories(conn, self.version, merges.ids)
            with self._changing():
                self._served.merge(merges, stored)
            self.on_shown(merges.ids)
        if (now.batch, now.events) == (before.batch, before.events):
            return True
        events = with_owners(conn, read_batches(conn, before.batch), now.merged_until)
        if before.events + len(events) != now.events or now.batch < before.batch:
            return False
        self._streaming = self._streaming or bool(read_senders(conn))
        for part in _slices(events, _EVENTS_IN_PLACE):
            stored = _stored(conn, self.version, part)
            with self._changing():
                self._served.fold(part, stored)
        self.on_shown(shown_late(events))
        return True

    @property
    def _served(self) -> _Served:
        if self._current is None:
            raise NotEnoughDataError(
                "There is not enough data to recommend from. Load a log with `freshrec replay FILE`, "
                "or start `freshrec run` on a topic."
            )
        return self._current

    @property
    def moment(self) -> int:
        """The time for availability dates: the present for a store that is fed live, else the log's end."""
        return wall_clock() if self._streaming else self.clock

    def _sync_catalogue(self, conn: Connection, ledger: Ledger) -> pl.DataFrame | None:
        """Returns the items that changed, or None if the whole catalogue had to be read."""
        revision, stamp = self.catalogue.revision, ledger.stamp(ledger.revision)
        if (revision, self._stamp) == (ledger.revision, stamp):
            return self.catalogue.items.clear()
        # If the store's history does not have this catalogue's revision, a backup was restored. All is read again.
        follows = bool(self._stamp) and ledger.stamp(revision) == self._stamp
        self._sound &= follows
        if follows:
            changed = read_items(conn, revision)
            catalogue = self.catalogue.updated(changed, ledger.revision, whole=ledger.whole_catalogue)
        else:
            changed, catalogue = self.catalogue.items.clear(), load_catalogue(conn, ledger, self._settings)
        names, filters = changed["item_id"].to_list(), None
        if self._current:
            catalogue.showable((), catalogue.period(self.moment))  # Made here, so that no answer waits for it.
            if not follows or len(names) > _EVENTS_IN_PLACE:
                filters = ItemFilters(self.ranker.signals, catalogue)
        with self._changing():
            self.catalogue, self._stamp = catalogue, stamp
            if self._current and filters:
                self._current.filters = filters
            elif self._current:
                self._current.filters.set_catalogue(catalogue, names)
        return changed if follows else None

    def _start_from(self, conn: Connection, version: Version | None) -> None:
        last_merge, settings = merged_until(conn), self._settings
        events = with_owners(conn, events_after_version(conn, version), last_merge)
        merges = merges_between(conn, version.merged_until if version else last_merge, last_merge)
        few = len(events) + len(merges.in_order) <= 4 * _EVENTS_IN_PLACE
        if version and few and self._can_move_to(version) and not exclusions_changed(conn, version):
            pieces = self._served.loaded.read_deltas(conn, version)
            items = self._items_after(conn, self._served.loaded.revision_after(pieces))
            if len(items) <= 4 * _EVENTS_IN_PLACE:
                self._move(conn, version, pieces, items, merges, events)
                return
        if version:
            loaded = load_version(conn, version, settings)
            apply_exclusions(conn, version, loaded.users, loaded.signals)
        else:
            loaded = LoadedVersion(settle_recipe(conn, settings), settings)
        served = _Served(loaded, self.catalogue, read_exclusions(conn))
        served.describe(self._items_after(conn, loaded.signals.content.revision), self.catalogue.revision)
        if merges:
            served.merge(merges, read_memories(conn, version, merges.ids))
        for part in _slices(events, _EVENTS_ON_A_COPY):
            served.fold(part, _stored(conn, version, part))
        if self._needs_baskets:
            served.baskets, self._baskets_generation = read_baskets(conn, loaded), self.generation + 1
        with self._changing():
            # `old` keeps the last version alive until the lock is released, because freeing it takes time.
            old, self._current, self._sound = self._current, served, True
            self.generation += 1
        del old

    def _can_move_to(self, version: Version) -> bool:
        if not (self._sound and self.version and self._served.loaded.is_behind(version)):
            return False
        # Each page that a delta changes becomes a worker's own. From a new file they share them all again.
        if self._settings.workers > 1 and (mapped := self._served.loaded.mapped) and is_outgrown(mapped, version):
            return False
        return version.checkpoint.deltas_size - self.version.checkpoint.deltas_size <= _BYTES_IN_PLACE

    def _items_after(self, conn: Connection, revision: int) -> pl.DataFrame:
        if revision in (UNUSED, self.catalogue.revision):
            return self.catalogue.items.clear()
        return read_items(conn, revision) if revision else self.catalogue.items

    def _move(
        self,
        conn: Connection,
        version: Version,
        pieces: list[Piece],
        items: pl.DataFrame,
        merges: Merges,
        events: pl.DataFrame,
    ) -> None:
        """Turn the version in use into this one, with the items, merges and events that came after it, in one step."""
        served, loaded = self._served, self._served.loaded
        stored, exclusions = _stored(conn, version, events, merges.ids), read_exclusions(conn)
        with self._changing():
            self._sound = False
            renamed = loaded.move_to(version, pieces)
            served.newest, served.exclusions = NewestTimelines(loaded.users), exclusions
            served.filters.drop_domain_masks()
            served.filters.touch(np.array(renamed, np.int64))
            served.describe(items, self.catalogue.revision)
            served.merge(merges, stored)
            served.fold(events, stored)
            self._sound, self.generation = True, self.generation + 1


def _slices(events: pl.DataFrame, size: int) -> list[pl.DataFrame]:
    return [events] if len(events) <= size else list(events.sort("timestamp").iter_slices(size))


def _stored(
    conn: Connection, version: Version | None, events: pl.DataFrame, also: Sequence[str] = ()
) -> dict[str, UserRow]:
    return read_memories(conn, version, [*events["user_id"].unique().to_list(), *also])
