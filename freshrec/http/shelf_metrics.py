"""Prometheus metrics by shelf and arm. Every label is a name from the settings, never a caller's text."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from sqlalchemy import Connection

from freshrec.pipeline.experiments.log import ListLog
from freshrec.pipeline.store.figures import PLACE, read_totals
from freshrec.pipeline.store.schema import experiment_hours, shelf_days

# Gauges, because a merge or an erasure can lower them. The keys are the columns that they sum.
_OF_SHELVES = frozendict(
    lists=("shelf_lists", "Lists that were logged and counted."),
    clicked=("shelf_clicked_lists", "Those of them that led to any interest."),
    converted=("shelf_converted_lists", "Those of them that led to a goal event."),
    value=("shelf_value", "The value of those goal events."),
)
_OF_EXPERIMENTS = frozendict(
    users=("experiment_users", "Users in each arm."),
    converted=("experiment_converted_users", "Those of them with a goal event after their first list."),
)


def of_log(log: ListLog) -> Iterator[Metric]:
    served = CounterMetricFamily("freshrec_shelf_requests", "Lists that this replica served.", labels=["shelf", "arm"])
    for place, count in list(log.served.items()):
        served.add_metric(place, count)
    yield served
    yield GaugeMetricFamily("freshrec_log_waiting_lists", "Those of them that wait to be logged.", log.waiting)
    yield CounterMetricFamily("freshrec_log_lost_lists", "Those of them that could not be logged.", log.lost)


def of_figures(conn: Connection) -> Iterator[Metric]:
    """As the scheduler or a reader last counted them. A scrape counts nothing itself."""
    for table, labels, metrics in (
        (shelf_days, PLACE, _OF_SHELVES),
        (experiment_hours, ("experiment", "arm"), _OF_EXPERIMENTS),
    ):
        totals = read_totals(conn, table, labels, list(metrics))
        for place, (name, text) in enumerate(metrics.values()):
            family = GaugeMetricFamily(f"freshrec_{name}", text, labels=labels)
            for key, sums in totals.items():
                family.add_metric(key, sums[place])
            yield family
