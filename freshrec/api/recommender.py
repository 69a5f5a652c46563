"""The Python API. Its lazy imports keep torch and polars out of the methods that do not need them."""

import dataclasses
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, Self

lazy import polars as pl
lazy from sqlalchemy import Connection

from freshrec.arguments import (
    MAX_LAST_WINDOWS,
    When,
    as_count,
    as_id,
    as_ids,
    as_integer,
    as_limit,
    as_moment,
    as_path,
    as_request,
    as_task_ids,
    as_window,
)
from freshrec.pipeline.errors import FreshrecError, NotEnoughDataError
from freshrec.pipeline.experiments.log import ListLog
from freshrec.pipeline.progress import track
from freshrec.pipeline.serving.request import MAX_AUDIENCE, Request
from freshrec.pipeline.settings import Settings, load_settings
from freshrec.pipeline.settings.learning import recorded_settings
from freshrec.pipeline.store import events, rejects, tasks, versions
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.training import operations
from freshrec.pipeline.training.status import Status, read_status
from freshrec.shelves import Shelves
lazy from freshrec.export import export, lists_table
lazy from freshrec.inputs import Input, event_chunks, graph_chunks, growing, item_chunks, read_ahead
lazy from freshrec.pipeline.data.schemas import NO_COLUMNS
lazy from freshrec.pipeline.experiments.counting import count_and_prune, update_figures
lazy from freshrec.pipeline.experiments.reports import Day, Report, read_experiment, read_shelf_days
lazy from freshrec.pipeline.ingestion.ingest import Counts, ingest, ingest_all
lazy from freshrec.pipeline.ingestion.loading import (
    Loaded,
    LoadedItems,
    load_items,
    load_replacing_all,
    load_replacing_vectors,
    load_table,
    stored_columns,
)
lazy from freshrec.pipeline.ingestion.windows import close_windows, flush_windows
lazy from freshrec.pipeline.serving.answers import Item, Recommendation, ShelfList, User
lazy from freshrec.pipeline.serving.audience import keenest
lazy from freshrec.pipeline.serving.interests import Interest
lazy from freshrec.pipeline.serving.view import View
lazy from freshrec.pipeline.store.catalogue import upsert_graph
lazy from freshrec.pipeline.training.refresh import Refresher
lazy from freshrec.pipeline.training.replay import Plan, plan_replay, replay
lazy from freshrec.pipeline.training.scheduler import refresh_now, retrain
lazy from freshrec.pipeline.versions.cached import fill_cache
lazy from freshrec.pipeline.versions.recipes import check_graph, settle_recipe

_USERS_AT_ONCE = 2048


class Freshrec:
    """A store and what is done with it. Settings come from the keywords, `FRESHREC_*` or the config file."""

    def __init__(self, db: str | Settings | None = None, *, config: str | Path | None = None, **settings: Any) -> None:
        config = None if config is None else as_path("config", config)
        self.settings = db.replace(**settings) if isinstance(db, Settings) else load_settings(config, db=db, **settings)
        self._shelves = Shelves(self.settings)
        self.store = Store(self.settings.db.get_secret_value())
        self._answering = threading.Lock()
        self._log = ListLog(self.store, self._shelves.experiments.values(), self.settings)
        given = {name for name, value in settings.items() if value is not None}
        if self.settings.experiments:  # An experiment counts by the goal, whatever the lists are ranked for.
            given.discard("goal")
        self._unlearned = given.intersection(Settings.forcing_a_rebuild())
        """The keywords that only a training can put into effect, until one starts or the live version has them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._log.close()
        self.store.close()

    def ingest(self, *sources: Input, until: When = None, types: Counter[str] | None = None) -> Counts:
        """Store events from files, tables or lists of records. A list counts as live traffic, not as a log.

        `types`, if given, is filled with how many events of each type were read.
        """
        chunks = event_chunks(sources, self.settings, as_moment(until), types)
        if all(isinstance(source, list | tuple) for source in sources):
            return sum((ingest(self.store, chunk) for chunk in chunks), Counts())
        return ingest_all(self.store, track(read_ahead(growing(chunks)), "Ingesting"))

    def items(
        self, source: Input, *, replace: bool = False, force: bool = False, replace_vectors: bool = False
    ) -> LoadedItems:
        """Add to the catalogue, or update the columns that the source has. It takes effect at once.

        With `replace` the source is the whole catalogue, and from then on only catalogue items are served. That
        needs `force` if the source has rejects, or lacks over half of the items.
        With `replace_vectors` the source's vectors, which may have a new length, take the place of all stored ones.
        """
        if replace:
            return load_replacing_all(self.store, item_chunks(source, self.settings, NO_COLUMNS), force=force)
        if force:
            raise FreshrecError("--force only applies to --replace. Give both, or neither.")
        stored = stored_columns(self.store)
        if replace_vectors:
            chunks = item_chunks(source, self.settings, dataclasses.replace(stored, vector_length=None))
            return load_replacing_vectors(self.store, chunks)
        return load_items(self.store, item_chunks(source, self.settings, stored))

    def graph(self, source: Input) -> Loaded:
        """Add (head, relation, tail) triples to the knowledge graph. The next refresh reads them."""
        return load_table(self.store, graph_chunks(source, self.settings), upsert_graph)

    def replay(
        self,
        *sources: Input,
        window: str | timedelta | None = None,
        last: int = 8,
        until: When = None,
        on_step: Callable[[Counts | Plan | Version], None] = lambda _: None,
    ) -> list[Version]:
        """Ingest, train a base, then learn the last windows one by one. Run again, it resumes."""
        length, made = as_window(window, self.settings), []
        last = as_count("last", last, 0, MAX_LAST_WINDOWS)
        with self.store.read() as conn:
            check_graph(conn, settle_recipe(conn, self.settings))
        on_step(self.ingest(*sources, until=until))
        with self.store.read() as conn:
            plan = plan_replay(conn, length, last, as_moment(until))
        on_step(plan)
        for version in replay(self._start_learning(self.settings.model_copy(update={"window": plan.length})), plan):
            on_step(version)
            made.append(version)
        return self._cached(made)

    def refresh(self, *, flush: bool = False) -> list[Version]:
        """Learn the windows that have closed. `flush` closes the open ones first."""
        count_and_prune(self.store, self.settings)
        return self._cached(refresh_now(self._refresher, flush_windows if flush else close_windows))

    def retrain(self) -> Version:
        """Rebuild from all stored events while the live version serves."""
        return self._cached(retrain(self._refresher))

    def recommend(self, user: object, k: int = 20, **options: Any) -> Recommendation:
        """A list for one user, or with None for a visitor. Every method that makes lists takes the same options."""
        return next(self.recommend_many([user], k, **options))

    def recommend_many(self, users: Iterable[object], k: int = 20, **options: Any) -> Iterator[Recommendation]:
        """A list for each user, in order, many times faster than one call each."""
        return self._answers(users, as_request(options | {"k": k}))

    def shelf(self, name: str, user: object = None, k: int | None = None, **options: Any) -> ShelfList:
        """The list of a shelf in the settings, which is logged. The options add to its rules, and replace the rest.

        In an experiment's external arm it has no items.
        """
        name = str(name)
        place = self._shelves.place(name, next(as_ids([user])))
        request = self._shelves.request(name, options | {"k": k}, place.arm)
        try:
            return place.logged(self._log, None if place.external else next(self._answers([user], request)))
        except NotEnoughDataError:
            raise
        except FreshrecError:
            self._shelves.check(self._view.catalogue, name)  # If the shelf is at fault, this says where.
            raise

    def shelf_days(self) -> list[Day]:
        """The figures of each shelf and arm by day, brought up to date. The newest day comes first."""
        with self._counted() as conn:
            return read_shelf_days(conn)

    def experiment(self, name: str) -> Report:
        """An experiment's figures, brought up to date, and its verdict. It may be read as often as you like."""
        with self._counted() as conn:
            return read_experiment(conn, str(name), list(self._shelves.experiments.values()), self.settings)[0]

    def recommend_table(self, users: Iterable[object], k: int = 20, **options: Any) -> pl.DataFrame:
        """The lists of these users from one version, with the columns of `export`. A repeated user has one list."""
        if hasattr(users, "columns"):  # Iterating over a table would give its columns, or their names.
            raise FreshrecError('Give the ids, not a whole table: for example table["user_id"].')
        request, distinct = as_request(options | {"k": k}), list(dict.fromkeys(as_ids(users)))
        with self._viewing(request) as (conn, view):
            return lists_table(conn, view, distinct, request)

    def recommend_session(self, items: Sequence[object], k: int = 20, **options: Any) -> Recommendation:
        """For an anonymous visitor who has just seen these items, oldest first."""
        return next(self._answers([None], as_request(options | {"k": k}, items=items)))

    def similar(self, item: object, k: int = 20, **options: Any) -> list[Item]:
        return next(self._answers([None], as_request(options | {"k": k}, "similar", [item]))).items

    def audience(self, item: object, k: int = 1000, *, exclude_seen: bool | None = None) -> list[User]:
        """The users most likely to want an item, of those whose lists it may be in."""
        k, exclude_seen = as_count("k", k, 1, MAX_AUDIENCE), as_request({"exclude_seen": exclude_seen}).exclude_seen
        with self._viewing() as (conn, view):
            users = view.users(conn)
            parts = track(batched(users, _USERS_AT_ONCE, strict=False), "Scoring")
            return keenest(users, [view.wanting(as_id(item), exclude_seen, view.timelines(conn, p)) for p in parts], k)

    def unmatched(self, **options: Any) -> dict[str, list[str]]:
        """By option, the items, categories and domains that the store does not know."""
        with self._viewing() as (_, view):
            return view.unmatched(as_request(options))

    def interests(self, user: object) -> list[Interest]:
        with self._viewing() as (conn, view):
            return view.interests(view.timelines(conn, [as_id(user)]))

    def export(self, path: str | Path, what: str = "lists", k: int = 20, **options: Any) -> int:
        """Write `lists`, `items`, `interests` or the shelves' `log` to a Parquet or CSV file, and count the rows."""
        self._log.flush()
        with self._viewing(request := as_request(options | {"k": k})) as (conn, view):
            return export(conn, view, as_path("path", path), str(what), request)

    def titles(self, items: Iterable[object]) -> list[str | None]:
        with self._viewing() as (_, view):
            return view.catalogue.titles(list(as_ids(items)))

    def history(self, user: object, limit: int | None = None) -> list[dict[str, Any]]:
        """A user's newest events, oldest first. Timestamps are microseconds."""
        with self.store.read() as conn:
            return events.user_events(conn, as_id(user), as_limit(limit)).to_dicts()

    def status(self) -> Status:
        with self.store.read() as conn:
            return read_status(conn, self.settings)

    def versions(self) -> list[Version]:
        with self.store.read() as conn:
            return versions.list_versions(conn)

    def tasks(self) -> list[tasks.Task]:
        """Those that wait, and those set aside."""
        with self.store.read() as conn:
            live = versions.live_version(conn)
            found = {*tasks.tasks_set_aside(conn), *tasks.tasks_after(conn, live.last_task if live else 0)}
            found.update(tasks.read_tasks(conn, live.left_out if live else []))
        return sorted(found, key=lambda task: task.id)

    def rejects(self, limit: int | None = 100) -> list[rejects.Reject]:
        with self.store.read() as conn:
            return rejects.list_rejects(conn, as_limit(limit))

    def promote(self, number: int) -> Version:
        with self.store.write() as conn:
            return operations.promote(conn, as_integer("A version's number", number))

    def rollback(self, to: int | None = None) -> Version:
        with self.store.write() as conn:
            return operations.rollback(conn, None if to is None else as_integer("A version's number", to))

    def release(self) -> None:
        with self.store.write() as conn:
            operations.release(conn)

    def merge(self, visitor: object, user: object) -> int:
        """A visitor has logged in: give the user their events that are stamped before now, and count those."""
        with self.store.write() as conn:
            return operations.merge(conn, as_id(visitor), as_id(user))

    def forget(self, user: object) -> int:
        """Erase a user, with the events that merges gave them, and count the events."""
        with self.store.write() as conn:
            return operations.forget(conn, as_id(user))

    def exclude(self, user: object = None, start: When = None, until: When = None) -> None:
        """Leave a user, a time range or both out of learning. `retrain` removes what was already learned."""
        with self.store.write() as conn:
            operations.exclude(conn, None if user is None else as_id(user), as_moment(start), as_moment(until))

    def clear_exclusions(self) -> None:
        with self.store.write() as conn:
            operations.include_all(conn)

    def set_aside(self, task_ids: list[int]) -> None:
        with self.store.write() as conn:
            operations.set_aside(conn, as_task_ids(task_ids))

    def restore(self, task_ids: list[int]) -> None:
        with self.store.write() as conn:
            operations.restore(conn, as_task_ids(task_ids))

    @cached_property
    def _refresher(self) -> Refresher:
        return self._start_learning(self.settings)

    def _start_learning(self, settings: Settings) -> Refresher:
        """From now on the keywords are in use, and the live version answers until one that has them is live."""
        self._unlearned = set()
        return Refresher(self.store, settings)

    @cached_property
    def _view(self) -> View:
        return View(self.settings)

    def _cached[Made](self, made: Made) -> Made:
        """Leave a new version ready for the next command or server on this machine."""
        if made:
            with self.store.read() as conn:
                fill_cache(conn, self.settings)
        return made

    def _answers(self, users: Iterable[object], request: Request) -> Iterator[Recommendation]:
        for batch in batched(as_ids(users), _USERS_AT_ONCE, strict=False):
            with self._viewing(request) as (conn, view):
                distinct = list(dict.fromkeys(batch))
                answers = dict(zip(distinct, view.recommend(request, view.timelines(conn, distinct)), strict=True))
            yield from (answers[user] for user in batch)

    @contextmanager
    def _counted(self) -> Iterator[Connection]:
        self._log.flush()
        update_figures(self.store, self.settings)
        with self.store.read() as conn:
            yield conn

    @contextmanager
    def _viewing(self, request: Request | None = None) -> Iterator[tuple[Connection, View]]:
        with self._answering, self.store.read() as conn:
            if request:
                self._view.prepare_for(request)
            self._view.sync(conn)
            if self._unlearned and self._view.version:
                self._refuse_unlearned(self._view.version)
            yield conn, self._view

    def _refuse_unlearned(self, live: Version) -> None:
        """Lists come from the live version as it was learned, so a keyword such as another `goal` would be ignored."""
        learned, given = recorded_settings(live.settings).record(), self.settings.record()
        if name := min((name for name in self._unlearned if given[name] != learned[name]), default=None):
            raise FreshrecError(
                f"The store's {name} is {learned[name]!r}, and asking for lists does not change it. "
                f"Call `refresh()` first, or leave {name}= out."
            )
        self._unlearned = set()
