"""The status, in Prometheus's text format."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector


@dataclass(eq=False)
class _Status(Collector):
    status: dict[str, Any]

    def collect(self) -> Iterator[Metric]:
        status = self.status
        yield CounterMetricFamily("firstpath_ranges", "Ranges received.", status["ranges"])
        yield CounterMetricFamily("firstpath_fixes", "Fixes computed.", status["fixes"])
        yield GaugeMetricFamily("firstpath_tags", "Tags heard lately.", status["tags"])
        yield GaugeMetricFamily("firstpath_problems", "Causes that /health lists.", len(status["problems"]))
        connected = {name: not problem for name, problem in status["connections"].items()}
        for family, name, label, meaning, values in (
            (CounterMetricFamily, "skipped", "reason", "Input that could not be used.", status["skipped"]),
            (CounterMetricFamily, "dropped", "what", "Good data that found no room.", status["dropped"]),
            (GaugeMetricFamily, "connected", "to", "Whether a source or sink is connected.", connected),
            (GaugeMetricFamily, "zone_tags", "zone", "Tags in a zone.", status["zones"]),
            (GaugeMetricFamily, "anchor_silent_seconds", "anchor", "Since it was heard.", self._anchors("silent")),
            (GaugeMetricFamily, "anchor_offset_metres", "anchor", "Estimated range offset.", self._anchors("offset")),
            (GaugeMetricFamily, "anchor_rejected_ratio", "anchor", "Share of its ranges.", self._anchors("rejected")),
        ):
            metric = family(f"firstpath_{name}", meaning, labels=[label])
            for key, value in values.items():
                metric.add_metric([key], float(value))
            yield metric

    def _anchors(self, key: str) -> dict[str, float]:
        return {anchor["anchor"]: anchor[key] for anchor in self.status["anchors"] if anchor[key] is not None}


def metrics_text(status: dict[str, Any]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Status(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
