import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

import rienda
from rienda.testing import Reply
from tests import support
from tests.support import GatewayProcess, eventually, every_protocol, http, streamed_or_not
from tests.tools.support import decide, pending, statuses

GATED = {"refund": {"approval": True}}
REFUND = {"order": 7, "to": "ana.perez@example.com"}
REQUEST = {
    "model": "m",
    "messages": [{"role": "user", "content": "Refund order 7."}],
    "tools": [{"type": "function", "function": {"name": "refund"}}],
}


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as threads:
        yield threads


@pytest.fixture
def refund():
    def refund(order, to, reason="none"):
        tool.ran.append(order)

    tool = rienda.tool(approval=True)(refund)
    tool.ran = []
    return tool


@pytest.fixture
def gateway(serve, provider):
    provider.script = lambda received: Reply("Nothing was refunded.", [("refund", REFUND)])
    return serve(tools=GATED, pii={"enabled": False}, approvals={"timeout_ms": 60_000})


def test_in_the_sdk_an_approval_covers_those_arguments_once(refund, pool, tmp_path):
    with rienda.run() as run:
        call = pool.submit(refund, **REFUND)
        (approval,) = eventually(pending)
        assert (approval.run_id, json.loads(approval.arguments)) == (run.id, REFUND | {"reason": "none"})
        assert not any(b"ana.perez" in file.read_bytes() for file in (tmp_path / ".rienda").glob("rienda.db*"))
        assert refund.ran == []
        decide(True)
        assert call.result().ok
        again = pool.submit(refund, **REFUND)
        decide(False)
        assert again.result().status == "denied"
        assert rienda.tool(name="other")(lambda: 1)().ok
    assert (refund.ran, statuses(run)) == ([7], ["ok", "denied", "ok"])


def test_like_calls_side_by_side_need_an_approval_each(refund, pool):
    with rienda.run():
        calls = [pool.submit(refund, **REFUND) for _ in range(2)]
        eventually(lambda: len(pending()) == 2)
        decide(True), decide(False)
    assert sorted(call.result().status for call in calls) == ["denied", "ok"]


@pytest.mark.parametrize(("deadline_ms", "status"), [(None, "denied"), (200_000, "budget_exhausted")])
def test_without_a_decision_in_five_minutes_or_by_the_deadline(refund, pool, clock, deadline_ms, status):
    with rienda.run(deadline_ms=deadline_ms):
        call = pool.submit(refund, **REFUND)
        eventually(pending)
        clock.advance(301 if deadline_ms is None else 201)
        assert (call.result().status, refund.ran, pending()) == (status, [], [])


def test_nobody_is_asked_about_a_call_that_has_no_budget(refund):
    with rienda.run(max_tool_calls=0):
        assert refund(**REFUND).status == "budget_exhausted"


@every_protocol
@streamed_or_not
def test_the_gateway_holds_a_proposed_call_until_it_is_approved(gateway, pool, protocol, stream):
    step = pool.submit(gateway.agent(protocol, stream, tools=("refund",)).step)
    (approval,) = eventually(pending)
    assert json.loads(approval.arguments) == REFUND and not step.done()
    decide(True)
    assert [call[1:] for call in step.result().calls] == [("refund", REFUND)]


@every_protocol
@streamed_or_not
def test_a_denial_gives_a_closing_answer_even_on_the_first_call(gateway, pool, protocol, stream):
    step = pool.submit(gateway.agent(protocol, stream, tools=("refund",), run="r").step)
    decide(False)
    assert step.result().calls == [] and step.result().text.startswith("[Stopped by Rienda: denied.")
    assert [each["status"] for each in gateway.receipts("r") if each["kind"] == "tool"] == ["denied"]


def test_one_denial_among_parallel_calls_stops_them_all(gateway, provider, pool):
    provider.script = lambda received: Reply("No.", [("refund", {"order": n}) for n in (1, 2, 3)] + [("search", {})])
    step = pool.submit(gateway.agent(tools=("refund", "search")).step)
    decide(True), decide(False)
    assert (step.result().calls, pending()) == ([], [])


def test_other_tools_pass_and_silence_is_a_denial(serve, provider):
    gateway = serve(tools=GATED, approvals={"timeout_ms": 100}, pii={"enabled": False})
    provider.script = lambda received: Reply("No.", [("search" if len(provider.received) == 1 else "refund", {})])
    agent = gateway.agent(tools=("refund", "search"))
    assert agent.work().headers["x-rienda-stop"] == "denied"
    assert [len(step.calls) for step in agent.steps] == [1, 0]


def test_a_waiting_stream_gets_keep_alives(gateway):
    with http.stream("POST", f"{gateway.url}/v1/chat/completions", json=REQUEST | {"stream": True}) as response:
        chunks = response.iter_text()
        assert next(chunks).startswith(": keep-alive")
        decide(True)
        assert "refund" in "".join(chunks)


@streamed_or_not
def test_a_retry_joins_the_approval_even_after_a_restart(configure, provider, pool, stream):
    def script(received):
        return Reply(tools=[("refund", {"to": received.last_text.split()[-1]})], chunk_chars=100)

    def send(gateway, seconds):
        return http.post(f"{gateway.url}/v1/chat/completions", json=request, timeout=seconds)

    provider.script = script
    request = REQUEST | {"stream": stream, "messages": [{"role": "user", "content": f"Refund {REFUND['to']}"}]}
    config = configure(provider, tools=GATED, pii={"entities": {"PERSON": False}})
    with GatewayProcess(config) as first:
        lost = pool.submit(send, first, 60)
        (approval,) = eventually(pending)
        assert REFUND["to"] in approval.arguments
        first.process.kill()
        assert isinstance(lost.exception(), httpx2.TransportError)
    with GatewayProcess(config) as second:
        with pytest.raises(httpx2.ReadTimeout):
            send(second, 0.5)
        assert [row["id"] for row in second.cli("approvals", "list")] == [approval.id]
        second.cli("approvals", "approve", approval.id)
        delivered = send(second, 60)
        assert REFUND["to"] in delivered.text and delivered.headers["x-rienda-run"] == approval.run_id
        assert len(provider.received) == 1
        repeat = pool.submit(send, second, 60)
        assert decide(False).id != approval.id
        assert "tool_calls" not in repeat.result().text


def test_of_two_clients_waiting_for_one_approval_only_the_newer_gets_the_call(gateway, provider, pool):
    older = pool.submit(gateway.post, REQUEST)
    eventually(pending)
    newer = pool.submit(gateway.post, REQUEST)
    assert older.result().status_code == 409
    decide(True)
    assert "tool_calls" in newer.result().text and len(provider.received) == 1


@pytest.mark.parametrize("named", [True, False])
def test_a_call_approved_in_the_gateway_is_not_asked_about_again(gateway, refund, pool, named):
    def agent():
        ((_, _, arguments),) = gateway.agent(tools=("refund",), run="r" if named else None).step().calls
        if not named:
            return refund(**arguments)
        with rienda.run("r"):
            return refund(**arguments)

    outcome = pool.submit(agent)
    run_id = decide(True).run_id
    assert outcome.result().ok and gateway.run(run_id)["tool_calls"] == 1


def test_an_approval_does_not_cover_other_arguments(gateway, refund, pool):
    step = pool.submit(gateway.agent(tools=("refund",), run="r").step)
    decide(True), step.result()
    with rienda.run("r"):
        call = pool.submit(refund, **REFUND | {"order": 8})
        assert '"order":8' in decide(False).arguments
    assert (call.result().status, refund.ran) == ("denied", [])


def test_only_another_admin_can_approve(gateway, pool):
    def admin(key, path):
        return gateway.post({}, f"/admin/{path}", headers={"x-rienda-key": key} if key else {})

    agent, boss, plain = (
        gateway.cli("keys", "create", *words)[0]["key"]
        for words in (["agent", "--admin"], ["boss", "--admin"], ["plain"])
    )
    worker = gateway.agent(tools=("refund",), key=agent, run="r")
    step = pool.submit(worker.step)
    eventually(pending)
    (listed,) = http.get(f"{gateway.url}/admin/approvals", headers={"x-rienda-key": boss}).json()["approvals"]
    seen_by_agent = support.rienda("approvals", "list", env={"RIENDA_RUN": "r"}).stdout
    assert listed["id"] in seen_by_agent and REFUND["to"] not in seen_by_agent
    assert support.rienda("approvals", "approve", listed["id"], env={"RIENDA_RUN": "r"}).returncode == 1
    codes = [admin(key, f"approvals/{listed['id']}/approve").status_code for key in (None, plain, agent, boss)]
    assert codes == [401, 403, 403, 200] and step.result().calls
    assert admin(boss, f"approvals/{listed['id']}/approve").status_code == 409

    worker.give("done")
    step = pool.submit(worker.step)
    eventually(pending)
    assert admin(boss, "runs/r/stop").json()["stop_reason"] == "operator"
    assert step.result().calls == [] and pending() == []
    with pytest.raises(openai.APIStatusError, match="operator"):
        worker.step()
    assert [admin(key, "runs/r/resume").status_code for key in (agent, boss)] == [403, 200]
    assert admin(boss, "unknowns/absent/happened").status_code == 404
