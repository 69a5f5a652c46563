"""Adding up the metrics of a server's workers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import Metric

type Family = tuple[str, str, str, list[tuple[str, dict[str, str], float]]]
"""A metric's name, description and type, and each sample's name, labels and value."""

# Where a sum means nothing, the server is as good as its worst worker.
_NOT_SUMMED: frozendict[str, Callable[[list[float]], float]] = frozendict(
    freshrec_served_version=min,
    freshrec_version_damaged=max,
    freshrec_view_age_seconds=max,
    freshrec_request_seconds_created=min,
    process_start_time_seconds=min,
)


def as_families(metrics: Iterable[Metric]) -> list[Family]:
    """As values that JSON can carry."""
    return [
        (one.name, one.documentation, one.type, [(s.name, s.labels, float(s.value)) for s in one.samples])
        for one in metrics
    ]


def totals(workers: list[list[Family]]) -> Iterator[Metric]:
    found: defaultdict[tuple[str, str, str], defaultdict[tuple[str, frozendict[str, str]], list[float]]]
    found = defaultdict(lambda: defaultdict(list))
    for families in workers:
        for name, text, kind, samples in families:
            values = found[name, text, kind]
            for sample, labels, value in samples:
                values[sample, frozendict(labels)].append(value)
    for family, values in found.items():
        metric = Metric(*family)
        for (sample, same_labels), each in values.items():
            metric.add_sample(sample, dict(same_labels), _NOT_SUMMED.get(sample, sum)(each))
        yield metric
