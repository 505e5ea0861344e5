from itertools import count

import pytest

from rienda.telemetry.alarms import Alarms
from rienda.testing import Reply
from tests.telemetry.books import book


@pytest.fixture
def alerting(gateway_with, receiver):
    return lambda **settings: gateway_with(alerts={"webhook": receiver.url}, **settings)


def causes(receiver):
    return [":".join(alert["cause"].split(":")[:2]) for alert in receiver.alerts()]


@pytest.mark.parametrize(
    ("settings", "account"),
    [({"task_budget": {"max_estimated_cost": 0.1}}, "run"), ({"key_budget": {"daily_cost": 0.1}}, "day")],
)
def test_a_budget_is_told_of_once_at_80_percent_and_once_when_spent(alerting, provider, receiver, settings, account):
    provider.script = lambda received: Reply(output_tokens=600)
    for _ in range(2):  # a restart repeats nothing
        with alerting(**settings) as gateway:
            statuses = [gateway.ask(f"question {n}", run="job", max_tokens=600).status_code for n in range(20)]
        assert statuses[-1] == 402
        assert causes(receiver) == [f"budget_80:{account}", f"budget_spent:{account}"]
    assert 0.08 <= receiver.alerts()[0]["facts"]["spent"] < 0.087


def test_a_parents_budget_is_watched_through_its_sub_agents(alerting, provider, receiver):
    provider.script = lambda received: Reply(output_tokens=1700)
    with alerting(task_budget={"max_estimated_cost": 0.1}) as gateway:
        for number in range(10):
            gateway.ask(run=f"helper-{number}", headers={"x-rienda-parent-run": "boss"}, max_tokens=1700)
    assert causes(receiver) == ["budget_80:run", "budget_spent:run"]
    assert {alert["facts"]["run_id"] for alert in receiver.alerts()} == {"boss"}


def test_a_loop_is_told_of_once_and_without_its_arguments(alerting, provider, receiver):
    provider.script = lambda received: Reply("Stuck.", [("search", {"for": "a secret"})])
    with alerting() as gateway:
        agent = gateway.agent(run="job")
        agent.work(lambda name, arguments: "nothing")
        with pytest.raises(Exception, match="402"):
            agent.step()
    (alert,) = receiver.alerts()
    assert alert["text"].startswith("Run job was stopped in a loop on search")
    assert "secret" not in str(alert)


def test_healthy_work_raises_no_alert(alerting, provider, receiver):
    pages = count()
    provider.script = lambda received: Reply(tools=[("search", {"page": next(pages)})])
    with alerting() as gateway:
        gateway.agent().work(limit=10)
    assert receiver.alerts() == []


@pytest.mark.parametrize(
    ("lately", "expected"),
    [
        ({"cost": 0.1}, []),
        ({"cost": 1}, ["jump:spend"]),
        ({"status": "error", "http_status": 503}, ["jump:errors"]),
        ({"status": "budget_exhausted", "http_status": 402}, []),
    ],
)
def test_a_jump_is_judged_against_the_day_before(alerting, receiver, lately, expected):
    with alerting() as gateway:
        book(gateway, [{"ago": minutes * 60, "cost": 0.1} for minutes in range(20, 600)])
        book(gateway, [{"ago": minutes * 60} | lately for minutes in range(14)])

        async def look_twice():
            for _ in range(2):
                await Alarms(gateway.services).watch_for_jumps()

        gateway.wait_for(look_twice())
    assert causes(receiver) == expected
