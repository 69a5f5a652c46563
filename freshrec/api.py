"""The Python API. Heavy libraries are imported by the methods that need them."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from freshrec.arguments import as_duration, as_id, as_ids, as_moment, as_request
from pipeline import operations
from pipeline.progress import track
from pipeline.settings import Settings, load_settings
from pipeline.status import Status, read_status
from pipeline.store import events, rejects, tasks, versions
from pipeline.store.database import Store
from pipeline.store.versions import Version

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from freshrec.inputs import Input
    from pipeline.explore import Interest
    from pipeline.ingest import Counts
    from pipeline.loading import Loaded
    from pipeline.recommend import Item, Recommendation
    from pipeline.refresh import Refresher
    from pipeline.replay import Plan
    from pipeline.view import View

_USERS_AT_ONCE = 2048
When = str | datetime | None


class Freshrec:
    """A store and what is done with it. Settings come from the keywords, `FRESHREC_*` or the config file."""

    def __init__(self, db: str | Settings | None = None, *, config: str | Path | None = None, **settings: Any) -> None:
        self.settings = db.replace(**settings) if isinstance(db, Settings) else load_settings(config, db=db, **settings)
        self.store = Store(self.settings.db.get_secret_value())
        self._answering = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    def ingest(self, *sources: Input, until: When = None, types: Counter[str] | None = None) -> Counts:
        """Store events from files, tables or lists of records. A list counts as live traffic, not as a log.

        `types`, if given, is filled with how many events of each type were read.
        """
        from freshrec.inputs import event_chunks, growing, read_ahead
        from pipeline.ingest import Counts, ingest, ingest_all

        chunks = event_chunks(sources, self.settings, as_moment(until), types)
        if all(isinstance(source, list | tuple) for source in sources):
            return sum((ingest(self.store, chunk) for chunk in chunks), Counts())
        return ingest_all(self.store, track(read_ahead(growing(chunks)), "Ingesting"))

    def items(self, source: Input) -> Loaded:
        """Add to the catalogue, or update the columns that the source has. It takes effect at once."""
        from freshrec.inputs import item_chunks
        from pipeline.loading import load_table
        from pipeline.store.catalogue import upsert_items

        return load_table(self.store, item_chunks(source, self.settings), upsert_items)

    def graph(self, source: Input) -> Loaded:
        """Add (head, relation, tail) triples to the knowledge graph. The next refresh reads them."""
        from freshrec.inputs import graph_chunks
        from pipeline.loading import load_table
        from pipeline.store.catalogue import upsert_graph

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
        from pipeline.recipes import check_graph, settle_recipe
        from pipeline.refresh import Refresher
        from pipeline.replay import plan_replay, replay

        length, made = as_duration(window), []
        with self.store.read() as conn:
            check_graph(conn, settle_recipe(conn, self.settings))
        on_step(self.ingest(*sources, until=until))
        with self.store.read() as conn:
            plan = plan_replay(conn, length, last, as_moment(until))
        on_step(plan)
        for version in replay(Refresher(self.store, self.settings.model_copy(update={"window": plan.length})), plan):
            on_step(version)
            made.append(version)
        return made

    def refresh(self, *, flush: bool = False) -> list[Version]:
        """Learn the windows that have closed. `flush` closes the open ones first."""
        from pipeline.scheduler import run_due

        return list(run_due(self._refresher, flush=flush))

    def retrain(self) -> Version:
        """Rebuild from all stored events while the live version serves."""
        from pipeline.scheduler import retrain

        return retrain(self._refresher)

    def recommend(self, user: object, k: int = 20, **options: Any) -> Recommendation:
        """Options: category, domain, exclude, exclude_seen, diversity, untouched, among, explain."""
        return next(self.recommend_many([user], k, **options))

    def recommend_many(self, users: Iterable[object], k: int = 20, **options: Any) -> Iterator[Recommendation]:
        """A list for each user, in order, many times faster than one call each."""
        from pipeline.recommend import recommend

        request, remaining = as_request(k, **options), as_ids(users)
        while batch := list(islice(remaining, _USERS_AT_ONCE)):
            with self._viewing() as (conn, view):
                timelines = view.timelines(conn, list(dict.fromkeys(batch)))
                answers = {answer.user_id: answer for answer in recommend(view, timelines, request)}
            yield from (answers[user] for user in batch)

    def recommend_session(self, items: Sequence[object], k: int = 20, **options: Any) -> Recommendation:
        """For an anonymous visitor who has just seen these items, oldest first."""
        from pipeline.explore import recommend_session

        with self._viewing() as (_, view):
            return recommend_session(view, list(as_ids(items)), as_request(k, **options))

    def similar(self, item: object, k: int = 20, **options: Any) -> list[Item]:
        from pipeline.explore import similar

        with self._viewing() as (_, view):
            return similar(view, as_id(item), as_request(k, **options))

    def interests(self, user: object) -> list[Interest]:
        from pipeline.explore import interests

        with self._viewing() as (conn, view):
            return interests(view, view.timelines(conn, [as_id(user)]))

    def export(self, path: str | Path, what: str = "lists", k: int = 20, **options: Any) -> int:
        """Write `lists`, `items` or `interests` to a Parquet or CSV file, and count the rows."""
        from freshrec.export import export

        with self._viewing() as (conn, view):
            return export(conn, view, Path(path), what, as_request(k, **options))

    def has_interests(self) -> bool:
        with self._viewing() as (_, view):
            return "interest vectors" in view.state.model.offers

    def titles(self, items: list[str]) -> list[str | None]:
        with self._viewing() as (_, view):
            return view.catalogue.titles(items)

    def history(self, user: object, limit: int | None = None) -> list[dict[str, Any]]:
        """A user's newest events, oldest first. Timestamps are microseconds."""
        with self.store.read() as conn:
            return events.user_events(conn, as_id(user), limit).to_dicts()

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
        return sorted(found, key=lambda task: task.id)

    def rejects(self, limit: int | None = 100) -> list[rejects.Reject]:
        with self.store.read() as conn:
            return rejects.list_rejects(conn, limit)

    def promote(self, number: int) -> Version:
        with self.store.write() as conn:
            return operations.promote(conn, number)

    def rollback(self, to: int | None = None) -> Version:
        with self.store.write() as conn:
            return operations.rollback(conn, to)

    def release(self) -> None:
        with self.store.write() as conn:
            operations.release(conn)

    def forget(self, user: object) -> int:
        with self.store.write() as conn:
            return operations.forget(conn, as_id(user))

    def exclude(self, user: object = None, start: When = None, until: When = None) -> None:
        """Leave a user, a time range or both out of learning. `retrain` removes what was already learned."""
        with self.store.write() as conn:
            operations.exclude(conn, None if user is None else as_id(user), as_moment(start), as_moment(until))

    def clear_exclusions(self) -> None:
        with self.store.write() as conn:
            operations.include_all(conn)

    def set_aside(self, task_ids: list[int], *, aside: bool = True) -> None:
        with self.store.write() as conn:
            operations.set_aside(conn, task_ids, aside=aside)

    @cached_property
    def _refresher(self) -> Refresher:
        from pipeline.refresh import Refresher

        return Refresher(self.store, self.settings)

    @cached_property
    def _view(self) -> View:
        from pipeline.view import View

        return View(self.settings)

    @contextmanager
    def _viewing(self) -> Iterator[tuple[Connection, View]]:
        with self._answering, self.store.read() as conn:
            self._view.sync(conn)
            yield conn, self._view
