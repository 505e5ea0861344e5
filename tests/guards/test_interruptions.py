"""Attempts that don't end well: hang-ups, timeouts, deadlines, an operator's stop, and a killed gateway."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest

from rienda.testing import Reply
from tests.support import GatewayProcess, eventually, every_protocol, http, rienda, streamed_or_not, write_policy

CLIENT_ERRORS = (openai.APIError, anthropic.APIError)
ENDLESS = Reply(" ".join(map(str, range(5000))), chunk_delay=0.02)
HELLO = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def test_a_hang_up_cancels_the_provider_and_books_an_estimate(serve, provider):
    provider.script = lambda received: ENDLESS
    gateway = serve()
    with http.stream("POST", f"{gateway.url}/v1/chat/completions", json=HELLO | {"stream": True}) as response:
        next(response.iter_bytes())
    (receipt,) = eventually(gateway.receipts)
    assert (receipt["status"], receipt["error"], receipt["estimated"]) == ("error", "cancelled", True)
    assert receipt["cost"] >= provider.bill
    assert eventually(lambda: provider.received[0].hung_up)


@streamed_or_not
def test_a_provider_that_accepts_and_falls_silent_is_a_timeout_that_costs(serve, provider, stream):
    provider.script = lambda received: Reply(delay=60)
    gateway = serve(models={"m": provider.settings()["models"]["m"] | {"timeout_ms": 200}})
    assert gateway.ask(stream=stream, max_tokens=100).status_code == 504
    (receipt,) = gateway.receipts()
    assert receipt["status"] == "timeout" and receipt["cost"] >= max(provider.bill, 0.001)


@every_protocol
@pytest.mark.parametrize("events", [1, 6])
def test_a_stream_that_ends_early_is_an_error(serve, provider, protocol, events):
    provider.script = lambda received: Reply(
        "Some words that never reach their end", cut_after=events, chunk_delay=0.01
    )
    gateway = serve()
    with pytest.raises(CLIENT_ERRORS):
        gateway.agent(protocol, stream=True).step()
    assert gateway.receipts()[0]["cost"] > 0


def test_a_provider_error_reaches_the_client_unchanged_and_costs_nothing(serve, provider):
    provider.script = lambda received: Reply(status=500, raw=b'{"oops": 1}', headers={"retry-after-ms": "1"})
    gateway = serve()
    with pytest.raises(openai.InternalServerError) as error:
        gateway.agent(retries=2).step()
    assert (error.value.response.content, error.value.response.headers["retry-after-ms"]) == (b'{"oops": 1}', "1")
    assert len(provider.received) == 3  # the client's own, and none of ours
    assert [(receipt["status"], receipt["cost"]) for receipt in gateway.receipts()] == [("error", 0)] * 3


def test_a_deadline_ends_a_call_in_flight_and_the_agent_gets_its_closing_answer(serve, provider):
    def script(received):
        return Reply("So far so good.", [("search", {})], delay=60 if len(provider.received) == 2 else 0)

    provider.script = script
    gateway = serve(task_budget={"deadline_ms": 4000})
    last = gateway.agent(run="r").work()
    assert last.text.startswith("[Stopped by Rienda: deadline. The task is not finished.]")
    models = [receipt for receipt in gateway.receipts("r") if receipt["kind"] == "model"]
    assert [receipt["status"] for receipt in models[:2]] == ["ok", "timeout"]
    assert 0 < models[0]["deadline_remaining_ms"] <= 4000


@every_protocol
@pytest.mark.parametrize("whom", ["r", "--all"])
def test_stop_ends_an_open_stream_and_resume_lifts_it(serve, provider, protocol, whom):
    provider.script = lambda received: ENDLESS
    gateway = serve()
    agent = gateway.agent(protocol, stream=True, run="child", headers={"x-rienda-parent-run": "r"})
    with ThreadPoolExecutor() as pool:
        streaming = pool.submit(agent.step)
        eventually(lambda: provider.received)
        gateway.cli("stop", whom)
        with pytest.raises(CLIENT_ERRORS, match="operator"):
            streaming.result()
    provider.script = lambda received: Reply()
    assert gateway.ask(run="r").headers["x-rienda-stop"] == "operator"
    assert gateway.ask(run="other").status_code == (402 if whom == "--all" else 200)
    gateway.cli("resume", whom)
    assert agent.step().text == "ok"


def test_resume_adds_money_only_when_asked_and_never_for_the_agent_itself(serve, provider):
    provider.script = lambda received: Reply(output_tokens=1000)
    gateway = serve(task_budget={"max_estimated_cost": 0.005})
    gateway.ask(run="r")
    gateway.cli("resume", "r")
    assert gateway.ask(run="r").status_code == 402
    assert rienda("resume", "r", "--add-cost", 5, cwd=gateway.folder, env={"RIENDA_RUN": "r"}).returncode == 1
    assert gateway.ask(run="r").status_code == 402
    assert gateway.cli("resume", "r", "--add-cost", 5)[0]["max_cost"] == 5.005
    assert gateway.ask(run="r").status_code == 200


def test_what_was_in_flight_at_kill_9_is_booked(provider, tmp_path):
    provider.script = lambda received: Reply(output_tokens=1000, delay=60)
    config = write_policy(tmp_path, provider, task_budget={"max_estimated_cost": 0.035})
    with GatewayProcess(config) as gateway, ThreadPoolExecutor() as pool:
        calls = [pool.submit(gateway.ask, run="r", max_tokens=1000) for _ in range(3)]
        eventually(lambda: len(provider.received) == 3)
        gateway.process.kill()
        for call in calls:
            with contextlib.suppress(httpx2.TransportError):
                call.result()
    provider.script = lambda received: Reply(output_tokens=1000)
    with GatewayProcess(config) as gateway:
        assert [receipt["error"] for receipt in gateway.cli("receipts")] == ["process_died"] * 3
        assert [gateway.ask(run="r", max_tokens=1000).status_code for _ in range(2)] == [200, 402]
    assert provider.bill <= 0.035


def test_two_workers_hold_one_budget(provider, tmp_path):
    provider.script = lambda received: Reply(output_tokens=1000, delay=0.05)
    config = write_policy(tmp_path, provider, task_budget={"max_estimated_cost": 0.1})
    with (
        GatewayProcess(config, "--workers", 2) as first,
        GatewayProcess(config) as second,
        ThreadPoolExecutor(50) as pool,
    ):
        list(pool.map(lambda gateway: gateway.ask(run="r", max_tokens=1000), [first, second] * 25))
        assert first.cli("runs", "r")[0]["cost"] == pytest.approx(provider.bill)
    assert 0.085 <= provider.bill <= 0.1
