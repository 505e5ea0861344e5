"""The counters in Prometheus's text format. They are kept with the rollups, so every worker gives the same."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rienda.store.rollups import Labels
from rienda.telemetry.tally import BOUND_LABELS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

COUNTERS = {
    "model_attempts_total": "Attempts at a model, refusals included.",
    "model_server_errors_total": "Attempts at a model that ended with a 5xx status.",
    "tool_attempts_total": "Attempts at a tool.",
    "search_attempts_total": "Searches.",
    "tokens_total": "Tokens. The cached ones are part of the input.",
    "cost_dollars_total": "Money spent, by model.",
    "department_cost_dollars_total": "Money spent, by department.",
    "saved_dollars_total": "Money saved. The figures for stops and the router are estimates.",
    "stopped_runs_total": "Runs that were stopped, or in observe mode would have been.",
    "guard_decisions_total": "What the cache, the router, the loop guard and fallback decided.",
    "masked_requests_total": "Requests in which this type of personal data was masked.",
    "telemetry_dropped_total": "Spans and recorded steps that were given up, so that no call had to wait.",
}
HISTOGRAMS = {
    "model_duration_seconds": "How long attempts at a model took.",
    "tool_duration_seconds": "How long attempts at a tool took.",
    "search_duration_seconds": "How long searches took.",
}

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def _sample(metric: str, labels: Labels, value: int) -> str:
    """Money and time are counted in billionths."""
    shown = value / 1e9 if metric.endswith(("_dollars_total", "_seconds_sum")) else value
    pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels)
    return f"rienda_{metric}{{{pairs}}} {shown}" if pairs else f"rienda_{metric} {shown}"


def _heading(metric: str, kind: str, meaning: str) -> str:
    return f"# HELP rienda_{metric} {meaning}\n# TYPE rienda_{metric} {kind}"


def _lines(counters: Iterable[tuple[str, Labels, int]], all_stopped: bool) -> Iterator[str]:
    values: defaultdict[str, dict[Labels, int]] = defaultdict(dict)
    for metric, labels, value in counters:
        values[metric][labels] = value
    yield _heading("all_stopped", "gauge", "1 while an operator has stopped every run.")
    yield _sample("all_stopped", (), int(all_stopped))
    for metric, meaning in COUNTERS.items():
        yield _heading(metric, "counter", meaning)
        yield from (_sample(metric, labels, value) for labels, value in values[metric].items())
    for metric, meaning in HISTOGRAMS.items():
        yield _heading(metric, "histogram", meaning)
        for labels, total in values[f"{metric}_sum"].items():
            count = 0
            for bound in BOUND_LABELS:
                count += values[f"{metric}_bucket"].get(bucket := (*labels, ("le", bound)), 0)
                yield _sample(f"{metric}_bucket", bucket, count)
            yield _sample(f"{metric}_sum", labels, total)
            yield _sample(f"{metric}_count", labels, count)


def exposition(counters: Iterable[tuple[str, Labels, int]], all_stopped: bool) -> bytes:
    return "".join([f"{line}\n" for line in _lines(counters, all_stopped)]).encode()
