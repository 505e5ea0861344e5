import pytest
from prometheus_client.parser import text_string_to_metric_families

from rienda.store.rollups import LABEL_VALUES
from rienda.testing import Reply
from tests.support import http
from tests.telemetry.books import book
from tests.telemetry.commands import rows_of


def samples(gateway):
    response = http.get(f"{gateway.url}/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def total(found, name, **labels):
    return sum(each.value for each in found if each.name == f"rienda_{name}" and labels.items() <= each.labels.items())


def test_metrics_agree_with_the_provider_and_are_the_same_on_every_worker(serve, provider):
    one, other = serve(), serve()
    provider.script = lambda received: Reply("Stuck.", [('odd "name"\\\n', {})])
    agent = one.agent()
    agent.work(lambda name, arguments: "nothing")
    with pytest.raises(Exception, match="402"):
        agent.step()
    provider.script = lambda received: Reply(status=500, headers={"x-should-retry": "false"})
    other.ask()

    found = samples(one)
    assert found == samples(other)
    assert all(each.name.startswith("rienda_") for each in found)
    assert total(found, "cost_dollars_total", model="m") == pytest.approx(provider.bill)
    assert total(found, "model_attempts_total", status="ok") == len(agent.steps)
    assert total(found, "model_server_errors_total") == len(provider.received) - len(agent.steps) > 0
    assert total(found, "tool_attempts_total", tool='odd "name"\\\n') == len(agent.steps) - 1
    assert total(found, "stopped_runs_total", reason="loop", mode="enforce") == 1
    assert total(found, "model_duration_seconds_bucket", le="+Inf") == total(found, "model_attempts_total")
    assert total(found, "model_duration_seconds_count") == total(found, "model_attempts_total")


def test_callers_cannot_make_labels_without_end(serve, provider):
    gateway = serve(providers={"main": {"base_url": provider.url, "self_hosted": True}}, models={})
    for number in range(LABEL_VALUES + 20):
        gateway.ask(model=f"made-up-{number}")
    found = samples(gateway)
    assert len({each.labels["model"] for each in found if "model" in each.labels}) == LABEL_VALUES + 1
    assert total(found, "model_attempts_total", model="(other)") == 20


def test_metrics_need_a_key_where_calls_do(serve):
    gateway = serve(auth="keys")
    assert http.get(f"{gateway.url}/metrics").status_code == 401
    (key,) = rows_of(gateway, "keys", "create", "prometheus")
    assert http.get(f"{gateway.url}/metrics", headers={"authorization": f"Bearer {key['key']}"}).status_code == 200


def test_savings_are_counted_for_live_traffic_only(serve):
    gateway = serve()
    tokens = {"input_tokens": 1000, "cached_tokens": 400, "output_tokens": 100, "cost": 0.0005}
    weak = {"route": "weak", "strong_rates": [2.5, 1.25, 10]}
    hit = {"cache": "hit", "saved": 2_000_000}
    book(gateway, [tokens | {"details": weak}, tokens | {"details": weak | {"eval": True}}, {"details": hit}])
    found = samples(gateway)
    assert total(found, "saved_dollars_total", by="router") == pytest.approx(0.0015 + 0.0005 + 0.001 - 0.0005)
    assert total(found, "saved_dollars_total", by="cache") == 0.002
    assert (total(found, "cost_dollars_total"), total(found, "model_attempts_total")) == (0.001, 2)
