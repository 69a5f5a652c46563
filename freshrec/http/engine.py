"""The one worker between the routes and the view. Requests that wait together are ranked together."""

import asyncio
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from freshrec.http.answer_cache import AnswerCache
from freshrec.http.follower import Follower, UserCache, gather
from freshrec.pipeline.data.ids import VISITOR
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import BusyError, NotEnoughDataError
from freshrec.pipeline.experiments.log import ListLog
from freshrec.pipeline.serving.answers import Recommendation, ShelfList
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import SECOND
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.heartbeats import Heartbeat
from freshrec.shelves import Place, Shelves

_JOBS_AT_ONCE = 64
_ITEMS_AT_ONCE = 2000
_LINGER_SECONDS = 0.002
_MOST_WAITING = 5000


@dataclass(frozen=True, slots=True)
class _Job:
    users: Sequence[str]
    work: Request | Callable[[View, Timelines], Any]
    result: asyncio.Future[Any]


class Engine:
    def __init__(self, store: Store, settings: Settings) -> None:
        self.view, self._patience = View(settings), settings.database_patience / SECOND
        self.shelves = Shelves(settings)
        self.log = ListLog(store, self.shelves.experiments.values(), settings)
        for request in self.shelves.all_requests():
            self.view.prepare_for(request)
        self.follower = Follower(store, self.view)
        self.cache = UserCache(store, self.view, settings.cache_megabytes << 19, self._patience)
        self.answers = AnswerCache(settings.cache_megabytes << 19)
        self.view.on_shown = self.cache.expire
        self.counts: Counter[str] = Counter(personal=0, trending=0, degraded=0, calls=0, repeated=0)
        self.heartbeat = Heartbeat(store, "server", lambda: self.follower.problem or self.view.damage)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        worker = threading.Thread(target=self._run, name="engine", daemon=True)
        self._threads = [self.follower.thread, self.cache.thread, worker]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.log.close()
        self.follower.stop()
        self.cache.stop()
        self._jobs.put(None)
        for thread in self._threads:
            thread.join(2)  # No longer: one of them may hang with the database.

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    async def recommend(self, users: Sequence[str], request: Request) -> list[Recommendation]:
        """A long batch goes in parts, so that single requests get their turn in between."""
        if self.view.prepare_for(request):
            await self.catch_up()
        step, answers = max(1, _ITEMS_AT_ONCE // max(request.offset + request.k, 40)), []
        for start in range(0, len(users), step):
            answers += await self._submit(users[start : start + step], request)
        for answer in answers:
            self.counts[answer.source] += 1
        return answers

    async def recommend_to(self, user: str | None, request: Request) -> Recommendation:
        """None stands for a visitor."""
        if (answer := self.answers.get(self.view.state, request, user or VISITOR)) is None:
            return (await self.recommend([user or VISITOR], request))[0]
        self.counts["repeated"] += 1
        self.counts[answer.source] += 1
        return answer

    async def shelf(self, place: Place, request: Request) -> ShelfList:
        """Answer and log a request that `shelves` has made for this place."""
        return place.logged(self.log, None if place.external else await self.recommend_to(place.user, request))

    async def look[T](self, work: Callable[[View, Timelines], T], users: Sequence[str] = ()) -> T:
        """Call a function with the view and these distinct users' timelines."""
        result: T = await self._submit(users, work)
        return result

    async def catch_up(self) -> None:
        """Wait until what was just committed shows in this replica's answers, unless that takes long."""
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self.follower.catch_up()), 5 * self._patience)

    def _submit(self, users: Sequence[str], work: Request | Callable[..., Any]) -> asyncio.Future[Any]:
        if self.follower.synced_at is None:
            raise NotEnoughDataError(self.follower.problem or "The live version is still being loaded.")
        if self._jobs.qsize() >= _MOST_WAITING:
            raise BusyError("Too many requests are waiting. Ask again, or add a replica.")
        job = _Job(users, work, asyncio.get_running_loop().create_future())
        self._jobs.put(job)
        return job.result

    def _run(self) -> None:
        expected = 0
        while None not in (jobs := self._next_jobs(expected)):
            groups: defaultdict[object, list[_Job]] = defaultdict(list)
            for job in filter(None, jobs):
                groups[job.work if isinstance(job.work, Request) else job.result].append(job)
            for group in groups.values():
                outcomes = self._outcomes(group)
                with suppress(RuntimeError):  # The server has stopped.
                    group[0].result.get_loop().call_soon_threadsafe(_deliver, group, outcomes)
            expected = len(jobs) + self._jobs.qsize()

    def _next_jobs(self, expected: int) -> list[_Job | None]:
        """The waiting jobs. It waits briefly for as many as last time, because larger batches rank faster."""
        deadline = time.monotonic() + _LINGER_SECONDS
        jobs = gather(self._jobs, None, _JOBS_AT_ONCE)
        while len(jobs) < min(expected, _JOBS_AT_ONCE) and (left := deadline - time.monotonic()) > 0:
            jobs += gather(self._jobs, left, _JOBS_AT_ONCE - len(jobs))
        return jobs

    def _outcomes(self, group: list[_Job]) -> list[Any]:
        try:
            return self._answer(group)
        except Exception as error:
            # One request's fault must not fail those that happened to come with it.
            return [error] if len(group) == 1 else [self._outcomes([job])[0] for job in group]

    def _answer(self, group: list[_Job]) -> list[Any]:
        view, work = self.view, group[0].work
        users = list(dict.fromkeys(user for job in group for user in job.users))
        while True:
            with view.lock:
                version, generation = view.version, view.generation
            cached = self.cache.get(users, version, generation, read=not self.follower.store_is_away)
            with view.lock:
                if view.generation != generation:  # The version changed while the rows were read.
                    continue
                timelines = view.newest.of({user: one.row for user, one in cached.items()}, users)
                timelines = replace(timelines, shown={user: one.shown for user, one in cached.items() if one.shown})
                self.counts["degraded"] += len(users) - len(cached) if version else 0
                if not isinstance(work, Request):
                    return [work(view, timelines)]
                state, answers = view.state, dict(zip(users, view.recommend(work, timelines), strict=True))
            if all(len(job.users) == 1 for job in group):
                self.answers.keep(state, work, cached, answers)
            self.counts["calls"] += 1
            return [[answers[user] for user in job.users] for job in group]


def _deliver(jobs: list[_Job], outcomes: list[Any]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.result.done():
            continue
        if isinstance(outcome, Exception):
            job.result.set_exception(outcome)
        else:
            job.result.set_result(outcome)
