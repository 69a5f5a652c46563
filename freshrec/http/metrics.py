"""Prometheus metrics. Those of the store are read at each scrape, so any replica reports the same.

A replica's own are the totals of its workers, whichever of them is scraped.
"""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from freshrec.http.engine import Engine
from freshrec.http.replies import read_store
from freshrec.http.shelf_metrics import of_figures, of_log
from freshrec.http.totals import Family, as_families, totals
from freshrec.http.workers import Workers
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.evaluation.scoring import HORIZONS
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import SECOND, wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.versions import Version, live_lineage
from freshrec.pipeline.training.health import CHECKS
from freshrec.pipeline.training.status import Status, read_status

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_SCRAPE_SECONDS = 5


class Metrics(Collector):
    def __init__(self, store: Store, settings: Settings, engine: Engine, workers: Workers) -> None:
        self._store, self._settings, self._engine, self._workers = store, settings, engine, workers
        self._stored: tuple[Status, list[Version], list[Metric]] | None = None
        self._of_workers: list[list[Family]] = []
        self._own = CollectorRegistry()
        self.latency = Histogram(
            "freshrec_request_seconds",
            "Time to answer a request.",
            ["route", "status"],
            buckets=_BUCKETS,
            registry=self._own,
        )
        ProcessCollector(registry=self._own)
        workers.teach("metrics", self._of_this_worker)

    async def scrape(self) -> bytes:
        try:
            stored = await read_store(self._store, self._read, _SCRAPE_SECONDS)
        except FreshrecError:
            stored = None
        answers = await self._workers.ask("metrics", list[Family])
        self._stored, self._of_workers = stored, answers.given
        return generate_latest(self)

    def _of_this_worker(self) -> list[Family]:
        return as_families([*self._own.collect(), *_of_replica(self._engine), *of_log(self._engine.log)])

    def _read(self, conn: Connection) -> tuple[Status, list[Version], list[Metric]]:
        status = read_status(conn, self._settings, self._engine.heartbeat.current())
        return status, live_lineage(conn), list(of_figures(conn))

    def collect(self) -> Iterator[Metric]:
        yield _gauge("store_up", "Whether the store answered this scrape.", self._stored is not None)
        healthy = GaugeMetricFamily(
            "freshrec_healthy", "Whether events arrive, learning keeps up and lists are served.", labels=["check"]
        )
        for name in CHECKS:
            healthy.add_metric([name], self._stored is not None and self._stored[0].health.checks[name].ok)
        yield healthy
        missing = self._settings.workers - len(self._of_workers)
        yield _gauge("workers_missing", "Workers of this replica that did not answer this scrape.", missing)
        if not missing:  # A sum that lacks a worker would look like a counter that was reset.
            yield from totals(self._of_workers)
        if self._stored:
            yield from _of_status(self._stored[0])
            yield from _of_versions(self._stored[1])
            yield from self._stored[2]


class Timing:
    """Counts each request under its route's pattern, so that ids never become labels."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._latency = app, metrics.latency

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path_format", scope.get("pattern", "other"))
            self._latency.labels(route, status).observe(time.perf_counter() - began)


def _of_replica(engine: Engine) -> Iterator[Metric]:
    version, synced_at, counts = engine.view.version, engine.follower.synced_at, engine.counts
    number = version.number if version else None
    yield _gauge("served_version", "The version that this replica answers from.", number)
    yield _gauge("version_damaged", "Whether the live version failed its checksum.", bool(engine.view.damage))
    yield _gauge(
        "view_age_seconds",
        "Time since this replica last caught up with the store.",
        synced_at and time.monotonic() - synced_at,
    )
    yield _gauge(
        "cache_bytes", "Size of the cached rows and answers of users.", engine.cache.size + engine.answers.size
    )
    lists = CounterMetricFamily("freshrec_lists", "Lists given to users, by source.", labels=["source"])
    for source in ("personal", "trending"):
        lists.add_metric([source], counts[source])
    yield lists
    yield CounterMetricFamily("freshrec_rankings", "Ranking calls that made those lists.", counts["calls"])
    yield CounterMetricFamily(
        "freshrec_repeated_lists", "Lists that were given again from the cache.", counts["repeated"]
    )
    yield CounterMetricFamily("freshrec_degraded", "Users answered without their stored history.", counts["degraded"])


def _of_status(status: Status) -> Iterator[Metric]:
    yield _gauge("events", "Events stored.", status.events)
    yield _gauge("rejects", "Rejects stored.", status.rejects)
    yield _gauge("database_bytes", "Size of the database.", status.database_bytes)
    yield _gauge("live_version", "The live version.", status.live_version)
    yield _gauge("held", "Whether a rollback holds the live version.", status.held)
    yield _gauge("refresh_refused", "Whether the gate refused the last candidate.", status.refused_version is not None)
    age = status.live_since and (wall_clock() - status.live_since) / SECOND
    yield _gauge("live_version_age_seconds", "Time since the live version was made.", age)
    for name, text, micros in (
        ("watermark", "Event time up to which windows may close.", status.watermark),
        ("newest_event", "Time of the newest event.", status.newest_event),
        ("covered_until", "Event time up to which the live version has learned.", status.covered_until),
    ):
        yield _gauge(f"{name}_timestamp_seconds", text, micros and micros / SECOND)
    tasks = GaugeMetricFamily("freshrec_tasks", "Tasks that are not learned.", labels=["state"])
    for state in ("waiting", "failing", "set_aside"):
        tasks.add_metric([state], getattr(status.tasks, state))
    yield tasks
    labels = ["topic", "partition"]
    lag = GaugeMetricFamily("freshrec_lag_records", "Kafka records not yet stored.", labels=labels)
    gaps = GaugeMetricFamily("freshrec_gaps", "Times that records were lost before being read.", labels=labels)
    silence = GaugeMetricFamily(
        "freshrec_consumer_silence_seconds", "Time since a consumer last reported.", labels=labels
    )
    for one in status.partitions:
        values = (one.lag, len(one.gaps), (wall_clock() - one.checked_at) / SECOND)
        for family, value in zip((lag, gaps, silence), values, strict=True):
            family.add_metric([one.topic, str(one.partition)], value)
    yield from (lag, gaps, silence)


def _of_versions(versions: list[Version]) -> Iterator[Metric]:
    if not versions:
        return
    yield _gauge("refresh_seconds", "Time that the last refresh took.", versions[-1].metrics.get("seconds"))
    recall = GaugeMetricFamily(
        "freshrec_recall", "Recall@20 on the last window that was scored.", labels=["horizon", "ranker"]
    )
    for horizon in HORIZONS:
        if last := next((v.metrics for v in reversed(versions) if f"{horizon}_recall" in v.metrics), None):
            recall.add_metric([horizon, "live"], last[f"{horizon}_recall"])
            recall.add_metric([horizon, "trending"], last[f"{horizon}_trending"])
    yield recall


def _gauge(name: str, text: str, value: float | None) -> Metric:
    """With no value it has no sample, so that an alert does not take "unknown" for 0."""
    return GaugeMetricFamily(f"freshrec_{name}", text, value)
