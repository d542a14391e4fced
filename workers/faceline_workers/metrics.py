"""Prometheus metrics. The counts live in Redis, so every API process reports the same totals."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_LATEST as CONTENT_TYPE
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from faceline.client import Client
from faceline.coordination.messages import JOB_TASKS_QUEUE, Stage
from faceline.schemas import Status
from faceline.services.health import Health

__all__ = ["CONTENT_TYPE", "render_metrics"]

COUNTER_DESCRIPTIONS = {
    "faces": "Faces found.",
    "named": "Faces given a name.",
    "retries": "Rejected photos that were re-queued for another attempt.",
    "redeliveries": "Lost batches that were redelivered.",
}


def render_metrics(client: Client) -> bytes:
    """Return the text that `/metrics` serves. Metrics from an unavailable server are omitted."""
    registry = CollectorRegistry()
    registry.register(_HealthCollector(client.health()))
    return generate_latest(registry)


@dataclass(eq=False)
class _HealthCollector(Collector):
    health: Health

    def collect(self) -> Iterator[Metric]:
        health = self.health
        parts = {part: getattr(health, part) for part in ("redis", "store", "reconciler", "intake")}
        yield _create_gauge("up", "Whether the component responds.", "part", parts)
        yield GaugeMetricFamily(
            "faceline_problems", "Problems that `faceline doctor` lists.", len(health.problems)
        )
        if health.store:
            yield GaugeMetricFamily("faceline_people", "People in the active version.", health.people)
        if health.redis:
            yield from _collect_worker_metrics(health)
            yield from _collect_counters(health.counters)


def _collect_worker_metrics(health: Health) -> Iterator[Metric]:
    workers_by_stage = {
        str(stage): sum(stage in worker.stages for worker in health.workers) for stage in Stage
    }
    workers_by_group = {group.group: group.workers for group in health.groups}
    yield _create_gauge("queue_depth", "Batches that wait for a worker.", "queue", health.queues)
    yield _create_gauge("workers", "Worker processes that serve the stage.", "stage", workers_by_stage)
    yield _create_gauge("search_workers", "Worker processes in the search group.", "group", workers_by_group)


def _collect_counters(counters: dict[str, float]) -> Iterator[Metric]:
    photos = CounterMetricFamily("faceline_photos", "Files, by their first result.", labels=["status"])
    for status in Status:
        photos.add_metric([status], counters.get(f"photos/{status}", 0))
    yield photos
    durations = SummaryMetricFamily("faceline_stage_seconds", "Time spent on a batch.", labels=["stage"])
    for stage in (*Stage, JOB_TASKS_QUEUE):
        durations.add_metric(
            [stage], int(counters.get(f"tasks/{stage}", 0)), counters.get(f"seconds/{stage}", 0)
        )
    yield durations
    for name, description in COUNTER_DESCRIPTIONS.items():
        yield CounterMetricFamily(f"faceline_{name}", description, counters.get(name, 0))


def _create_gauge(name: str, description: str, label: str, values: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(f"faceline_{name}", description, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
