import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rienda import alerts
from rienda.alerts import Alerts
from rienda.core.errors import SetupError
from rienda.guards.fallback import check
from rienda.policy import load_policy
from rienda.services import Services
from rienda.store import outbox
from rienda.store.tickets import OUTAGE_GAP_S, Tickets
from rienda.testing import Reply
from rienda.wire.retry_after import retry_after
from tests.support import Gateway, GatewayProcess, eventually, rienda, write_policy

SORRY = {"message": "We can't answer right now."}


def tickets(gateway):
    return gateway.wait_for(Tickets(gateway.services.database).latest())


def test_one_outage_is_one_ticket_and_one_alert_among_several_workers(tmp_path, provider, webhook):
    provider.script = lambda received: Reply("Can't do that for Ana Ruiz", status=500)
    config = write_policy(tmp_path, provider, outage=SORRY, alerts={"webhook": webhook.url})
    with GatewayProcess(config) as one, Gateway(config) as other, ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda gateway: gateway.ask("I am Ana Ruiz"), [one, other] * 12)
        assert {answer.headers["x-rienda-tier"] for answer in answers} == {"4"}
    (ticket,) = one.cli("tickets", "list")
    assert one.cli("tickets") == [ticket]
    assert (ticket["count"], ticket["reason"]) == (24, "m at main answered 500")
    (alert,) = webhook.about("ticket")
    assert alert["text"] == f"Rienda ticket {ticket['id']}: no model answered. m at main answered 500."
    assert "Ana" not in json.dumps([ticket, alert])


@pytest.mark.parametrize(("status", "counts"), [(500, [2]), (429, []), (400, [])])
def test_an_outage_opens_a_ticket_with_no_settings_at_all(serve, provider, status, counts):
    provider.script = lambda received: Reply(status=status)
    gateway = serve()
    assert [gateway.ask().status_code for _ in range(2)] == [status] * 2
    assert [ticket.count for ticket in tickets(gateway)] == counts


def test_a_fallback_that_stands_in_is_an_alert_and_no_ticket(serve_both, down, webhook):
    gateway = serve_both(alerts={"webhook": webhook.url})
    for _ in range(6):
        gateway.ask()
    (alert,) = eventually(lambda: webhook.about("fallback"))
    assert alert["facts"] == {"model": "m", "provider": "main", "fallback": "small"}
    assert not tickets(gateway)


def test_a_closed_ticket_stays_closed_and_the_outage_opens_another(serve, down):
    gateway = serve(outage=SORRY)
    gateway.ask()
    assert "m at main answered 500" in rienda("tickets", "list", cwd=gateway.folder).stdout
    assert "Only a person" in rienda("tickets", "close", 1, cwd=gateway.folder, env={"RIENDA_RUN": "r"}).stderr
    assert gateway.cli("tickets", "close", 1) == [{"id": 1, "closed": True}]
    assert "no open ticket 1" in rienda("tickets", "close", 1, cwd=gateway.folder).stderr
    gateway.ask()
    assert [(ticket.id, ticket.count) for ticket in tickets(gateway)] == [(2, 1)]


def test_a_providers_models_share_a_ticket_and_a_later_outage_has_its_own(serve):
    gateway = serve()
    record = Tickets(gateway.services.database).record
    failures = [("a", "p", 0), ("b", "p", 60), ("c", "q", 60), ("a", "p", 61 + OUTAGE_GAP_S)]
    ids = [gateway.wait_for(record(model, provider, "", at)).id for model, provider, at in failures]
    assert ids == [1, 1, 2, 3]


def test_a_webhook_that_hangs_holds_up_no_request(serve, down, webhook):
    webhook.open.clear()
    gateway = serve(outage=SORRY, alerts={"webhook": webhook.url})
    assert gateway.ask().status_code == 200
    eventually(lambda: webhook.posts)
    assert gateway.ask().status_code == 200
    assert not webhook.delivered
    webhook.open.set()


def test_an_alert_outlives_a_failing_webhook_and_a_kill(tmp_path, provider, down, webhook):
    webhook.status = 503
    config = write_policy(tmp_path, provider, outage=SORRY, alerts={"webhook": webhook.url})
    with GatewayProcess(config) as first:
        first.ask()
        eventually(lambda: sum(post["cause"] == "ticket:1" for post in webhook.posts) >= 2)
        first.process.kill()
    webhook.status = 200
    with Gateway(config):
        (alert,) = eventually(lambda: webhook.about("ticket"), 60)
    assert alert["id"] == webhook.posts[0]["id"]


@pytest.fixture
def program(tmp_path, webhook, monkeypatch):
    """`program(at, *causes)` is a short-lived process that sends alerts at that time."""
    monkeypatch.setenv("HOOK", webhook.url)
    policy = load_policy(write_policy(tmp_path, alerts={"webhook_env": "HOOK"}))

    async def run(at, causes):
        async with Services(policy, lambda: at) as services:
            sender = services.shared(Alerts)
            for cause in causes:
                sender.send(cause, "<!channel> Q&A", quiet_s=100)

    return lambda at, *causes: asyncio.run(run(at, causes))


def test_a_cause_is_told_once_in_its_quiet_time_and_as_plain_text(program, webhook):
    program(1000, "a", "a", "b")
    program(1099, "a")
    program(1100, "a")
    assert [(each["cause"], each["at"]) for each in webhook.posts] == [("a", 1000), ("b", 1000), ("a", 1100)]
    assert webhook.posts[0]["text"] == "&lt;!channel&gt; Q&amp;A"


def test_an_alert_is_given_up_in_the_end_and_the_log_keeps_the_url_secret(program, webhook, caplog):
    webhook.status = 500
    program(1000, "a")
    program(1001 + alerts.GIVE_UP_AFTER_S)
    program(1000 + 2 * alerts.GIVE_UP_AFTER_S)
    assert len(webhook.posts) == 2
    assert "Giving up" in caplog.text and "/hook" not in caplog.text


def test_a_full_outbox_keeps_the_newest(program, webhook, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_ALERTS", 3)
    program(1000, *"abcde")
    assert [each["cause"] for each in webhook.posts] == list("cde")


def test_an_empty_webhook_variable_is_refused(tmp_path):
    with pytest.raises(SetupError, match="NO_SUCH_HOOK"):
        check(load_policy(write_policy(tmp_path, alerts={"webhook_env": "NO_SUCH_HOOK"})))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Thu, 01 Jan 1970 00:01:40 GMT"}, 90),
        ({"retry-after": "-5"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, seconds):
    assert retry_after(headers, now=10) == seconds
