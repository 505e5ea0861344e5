import base64
import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from rienda.core.errors import SetupError
from rienda.telemetry import exporter
from rienda.testing import Reply
from tests.support import eventually, every_protocol, http, streamed_or_not, write_policy
from tests.telemetry.commands import rows_of
from tests.telemetry.receivers import spans_of

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def search_then_answer(received):
    if len(received.messages) == 1:
        return Reply(tools=[("search", {"for": "the report"})])
    return Reply("It is on the shelf.")


@pytest.fixture
def traced(gateway_with, receiver):
    return lambda **settings: gateway_with(telemetry={"otlp_endpoint": f"{receiver.url}/v1/traces"}, **settings)


@every_protocol
@streamed_or_not
def test_a_run_is_one_trace_in_the_genai_conventions(traced, provider, receiver, protocol, stream):
    provider.script = search_then_answer
    with traced() as gateway:
        run_id = gateway.agent(protocol, stream).work(lambda name, arguments: "shelf 4").headers["x-rienda-run"]

    (root,), chats, (tool,) = (receiver.spans(name) for name in ("invoke_agent", "chat m", "execute_tool search"))
    assert len(receiver.spans()) == 4
    assert {(span.trace, span.parent) for span in [*chats, tool]} == {(root.trace, root.id)}
    assert root.parent == ""
    assert root.resource["service.name"] == "rienda"
    assert root.attributes["rienda.run.cost"] == pytest.approx(provider.bill)
    assert [span.attributes["gen_ai.response.finish_reasons"] for span in chats] == [["tool_call"], ["stop"]]
    for span, received in zip(chats, provider.received, strict=True):
        assert span.attributes["gen_ai.usage.input_tokens"] == len(received.raw) // 4
        assert span.attributes["gen_ai.conversation.id"] == run_id
        assert span.attributes["rienda.cost"] == pytest.approx(received.cost)
        assert span.raw.start_time_unix_nano < span.raw.end_time_unix_nano <= root.raw.end_time_unix_nano + 10**6
    sent = b"".join(body for _, _, body in receiver.posts)
    assert b"report" not in sent
    assert b"shelf" not in sent


def test_content_is_in_the_spans_when_it_is_recorded(traced, provider, receiver):
    provider.script = search_then_answer
    with traced(record="content") as gateway:
        gateway.agent().work(lambda name, arguments: "shelf 4")

    first, second = (span.attributes for span in receiver.spans("chat"))
    assert json.loads(first["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Find the report."}]}
    ]
    assert json.loads(first["gen_ai.output.messages"])[0]["parts"][0]["name"] == "search"
    assert (second["input.value"], second["output.value"]) == ("shelf 4", "It is on the shelf.")
    tool, root = receiver.spans("execute_tool")[0].attributes, receiver.spans("invoke_agent")[0].attributes
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"for": "the report"}
    assert tool["gen_ai.tool.call.result"] == "shelf 4"
    assert (root["input.value"], root["output.value"]) == ("Find the report.", "It is on the shelf.")


def test_an_incoming_traceparent_is_continued(traced, provider, receiver):
    provider.script = search_then_answer
    with traced() as gateway:
        agent = gateway.agent()
        agent.step(extra_headers={"traceparent": f"00-{TRACE}-{CALLER}-01"})
        agent.give("shelf 4")
        agent.step()

    assert [span.trace for span in receiver.spans()] == [TRACE] * 4
    (root,), (first, second) = receiver.spans("invoke_agent"), receiver.spans("chat")
    assert (root.parent, first.parent, second.parent) == (CALLER, CALLER, root.id)


@pytest.mark.parametrize("header", ["nonsense", f"00-{'0' * 32}-{CALLER}-01", f"ff-{TRACE}-{CALLER}-01"])
def test_a_malformed_traceparent_starts_a_new_trace(traced, receiver, header):
    with traced() as gateway:
        assert gateway.ask(headers={"traceparent": header}).status_code == 200
    assert [span.parent for span in receiver.spans("invoke_agent")] == [""]


def test_a_trace_that_the_caller_does_not_sample_is_not_sent(traced, receiver):
    with traced() as gateway:
        gateway.ask(headers={"traceparent": f"00-{TRACE}-{CALLER}-00"})
    assert receiver.spans() == []


def test_sub_agents_hang_under_their_parent(traced, receiver):
    with traced() as gateway:
        gateway.ask(run="helper", headers={"x-rienda-parent-run": "boss"})
    (boss,), (helper,), (chat,) = map(receiver.spans, ("invoke_agent boss", "invoke_agent helper", "chat"))
    assert (helper.parent, chat.parent) == (boss.id, helper.id)
    assert boss.trace == helper.trace == chat.trace


def test_two_processes_share_a_trace_and_send_its_root_once(traced, receiver):
    with traced() as one, traced() as other:
        one.ask(run="job", headers={"traceparent": f"00-{TRACE}-{CALLER}-01"})
        eventually(lambda: receiver.spans("chat"))
        other.ask(run="job")
    assert sorted((span.name, span.trace) for span in receiver.spans()) == [
        ("chat m", TRACE),
        ("chat m", TRACE),
        ("invoke_agent job", TRACE),
    ]


def test_a_finished_run_gets_its_root_while_the_gateway_runs(traced, receiver):
    with traced() as gateway:
        gateway.ask()
        assert eventually(lambda: receiver.spans("invoke_agent"))[0].attributes["rienda.run.model_calls"] == 1


def test_guard_decisions_and_failures_have_spans(traced, provider, receiver):
    provider.script = lambda received: Reply("Stuck.", [("search", {"page": 1})])
    with traced() as gateway:
        gateway.agent().work(lambda name, arguments: "nothing")
        provider.script = lambda received: Reply(status=400)
        gateway.ask()

    decisions = [span.attributes for span in receiver.spans("guard loop")]
    assert [each["rienda.guard.decision"] for each in decisions] == ["warned", "stopped"]
    assert decisions[1]["rienda.guard.tool"] == "search"
    failed = receiver.spans("chat")[-1]
    assert (failed.raw.status.code, failed.attributes["http.response.status_code"]) == (2, 400)
    assert "stopped: loop" in [span.raw.status.message for span in receiver.spans("invoke_agent")]


def test_the_standard_variables_are_enough(gateway_with, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"{receiver.url}/otlp/")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20a2V5==, x-team=blue")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "support")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=staging")
    with gateway_with() as gateway:
        gateway.ask()
    path, headers, _ = receiver.posts[0]
    assert (path, headers["authorization"], headers["x-team"]) == ("/otlp/v1/traces", "Basic a2V5==", "blue")
    resource = receiver.spans()[0].resource
    assert (resource["service.name"], resource["deployment.environment.name"]) == ("support", "staging")


@pytest.mark.parametrize(
    "variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_SAMPLER=always_off"]
)
def test_the_standard_variables_can_switch_tracing_off(gateway_with, receiver, monkeypatch, variable):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv(*variable.split("="))
    with gateway_with() as gateway:
        gateway.ask()
    assert receiver.posts == []


def test_spans_go_by_grpc_too(gateway_with, monkeypatch):
    bodies, server = [], grpc.server(ThreadPoolExecutor(1))
    export = grpc.unary_unary_rpc_method_handler(lambda body, context: bodies.append(body) or b"")
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": export})])
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    server.start()
    try:
        with gateway_with() as gateway:
            gateway.ask()
            assert spans_of(eventually(lambda: bodies)[0])[0].name == "chat m"
    finally:
        server.stop(0).wait()


def test_langfuse_gets_what_its_documentation_asks_for(gateway_with, provider, receiver, monkeypatch):
    with pytest.raises(SetupError, match="LANGFUSE_PUBLIC_KEY"), gateway_with(telemetry={"langfuse": receiver.url}):
        pass
    monkeypatch.setenv("LANGFUSE_PUBLIC_KEY", "pk-lf-1")
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-lf-2")
    provider.script = search_then_answer
    with gateway_with(telemetry={"langfuse": receiver.url}, record="content") as gateway:
        (key,) = rows_of(gateway, "keys", "create", "app", "--delegate")
        gateway.agent(run="job", key=key["key"], headers={"x-rienda-user": "u-17"}).work()

    for path, headers, _ in receiver.posts:
        assert path == "/api/public/otel/v1/traces"
        assert headers["authorization"] == f"Basic {base64.b64encode(b'pk-lf-1:sk-lf-2').decode()}"
        assert (headers["x-langfuse-ingestion-version"], headers["content-type"]) == ("4", "application/x-protobuf")
    spans = [span.attributes for span in receiver.spans()]
    assert len({span.id for span in receiver.spans()}) == len(spans)
    assert [span["langfuse.observation.type"] for span in spans] == ["generation", "tool", "generation", "agent"]
    assert {(span["langfuse.session.id"], span["langfuse.user.id"]) for span in spans} == {("job", "u-17")}
    assert all(span["langfuse.observation.input"] and span["langfuse.observation.output"] for span in spans)
    received = provider.received[0]
    assert sum(json.loads(spans[0]["langfuse.observation.usage_details"]).values()) == len(received.raw) // 4 + 10
    assert json.loads(spans[0]["langfuse.observation.cost_details"]) == {"total": pytest.approx(received.cost)}


def test_spans_are_sent_again_after_a_passing_fault(traced, receiver):
    receiver.refusals = [503]
    with traced() as gateway:
        gateway.ask()
        assert len(eventually(lambda: receiver.spans("chat"))) == 1


def test_a_collector_that_never_answers_holds_up_no_call(gateway_with, monkeypatch):
    monkeypatch.setattr(exporter, "MAX_QUEUED_BYTES", 2000)
    monkeypatch.setattr(exporter, "LAST_CHANCE_S", 0.01)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with gateway_with() as gateway:
            gateway.ask()
            with silent.accept()[0]:
                assert {gateway.ask().status_code for _ in range(30)} == {200}
                eventually(lambda: 'dropped_total{what="span"}' in http.get(f"{gateway.url}/metrics").text)


def test_a_short_program_on_the_sdk_sends_each_attempt_before_it_exits(provider, receiver, tmp_path):
    write_policy(tmp_path, provider, record="content", telemetry={"otlp_endpoint": receiver.url})
    program = """if True:
        import rienda

        answers = iter([None, "Write to ana@example.com."])

        @rienda.tool(side_effects=False)
        def read_inbox(folder):
            if (answer := next(answers)) is None:
                raise ConnectionError("no route")
            return answer

        with rienda.run():
            read_inbox("new")
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    (root,), (first, second) = receiver.spans("invoke_agent"), receiver.spans("execute_tool read_inbox")
    assert (first.parent, first.attributes["rienda.status"]) == (root.id, "error")
    assert (second.parent, second.attributes["rienda.attempt"]) == (root.id, 2)
    assert second.attributes["gen_ai.tool.call.arguments"] == '{"folder":"new"}'
    assert second.attributes["gen_ai.tool.call.result"].startswith("Write to EMAIL_ADDRESS_")
