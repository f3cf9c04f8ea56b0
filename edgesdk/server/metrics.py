"""Counts and times by model, for Prometheus and for the page."""

import statistics
from collections import Counter as Tally
from collections import deque
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector, generate_latest

from edgesdk.server.models import Models
from edgesdk.server.refusals import STATUS, reason_for
from edgesdk.server.verdicts import Verdict
from edgesdk.writers import Keeper

_TIMED_FRAMES = 200
_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)


class Metrics:
    def __init__(self, models: Models, keeper: Keeper | None) -> None:
        self._models, self._registry = models, CollectorRegistry()
        self._seconds = {name: deque[float](maxlen=_TIMED_FRAMES) for name in models}
        ProcessCollector(registry=self._registry)

        def by_model(kind: Any, name: str, about: str, *labels: str, **options: Any) -> Any:
            return kind(f"edgesdk_{name}", about, ["model", *labels], registry=self._registry, **options)

        self._latency = by_model(Histogram, "latency_seconds", "From a request to its result.", buckets=_BUCKETS)
        self._frames = by_model(Counter, "frames", "Inspected frames, and parts of strips.", "result")
        self._defects = by_model(Counter, "defects", "Detections.", "class")
        self._refusals = by_model(Counter, "refusals", "Frames that were not inspected.", "reason")
        self.dropped: Counter = by_model(Counter, "dropped_frames", "Frames of --source that were dropped.")
        self._reloads = by_model(Counter, "reloads", "Changes of the bundle's file.", "result")
        self._bundle = by_model(Info, "bundle", "What is running.")
        if keeper:
            kept = Gauge("edgesdk_keep_frames", "Frames for --keep.", ["result"], registry=self._registry)
            kept.labels("kept").set_function(lambda: keeper.kept)
            kept.labels("lost").set_function(lambda: keeper.lost)
        # A series that starts at 0 lets Prometheus see its first event.
        for name, model in models.items():
            self._latency.labels(name), self.dropped.labels(name)
            for counter, values in (
                (self._frames, ("clean", "defective")),
                (self._defects, model.detector.names),
                (self._refusals, STATUS),
                (self._reloads, ("done", "failed")),
            ):
                for value in values:
                    counter.labels(name, value)

    def count(self, verdict: Verdict) -> None:
        model = verdict.model_name
        if isinstance(verdict.outcome, Exception):
            self._refusals.labels(model, reason_for(verdict.outcome)).inc()
            return
        self._frames.labels(model, verdict.result).inc()
        for name, count in Tally(verdict.outcome.class_name.tolist()).items():
            self._defects.labels(model, name).inc(count)
        self._latency.labels(model).observe(verdict.seconds)
        self._seconds[model].append(verdict.seconds)

    def count_reload(self, model: str, result: str) -> None:
        self._reloads.labels(model, result).inc()

    def for_prometheus(self) -> bytes:
        for name, model in self._models.items():
            self._bundle.labels(name).info(model.running())
        return generate_latest(self._registry)

    def for_page(self) -> dict[str, dict[str, Any]]:
        """By model. Requests that named none of them are under the empty name."""
        summary: dict[str, dict[str, Any]] = {
            name: {"frames": {}, "defects": {}, "refusals": {}} for name in (*self._models, "")
        }
        counters = ("frames", self._frames), ("defects", self._defects), ("refusals", self._refusals)
        for topic, counter in (*counters, ("refusals", self.dropped)):
            for sample in (sample for family in counter.collect() for sample in family.samples):
                if sample.value and sample.name.endswith("_total"):
                    model, kind = [*sample.labels.values(), "dropped"][:2]
                    summary[model][topic][kind] = int(sample.value)
        for name, recent in self._seconds.items():
            if times := [1000 * seconds for seconds in recent.copy()]:
                summary[name]["latency_ms"] = {"median": statistics.median(times), "maximum": max(times)}
        return summary
