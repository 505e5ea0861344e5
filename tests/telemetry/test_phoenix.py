"""Against a real Phoenix. It listens on every interface, so this file also runs as a script in a network namespace."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from rienda.testing import Reply, SimulatedProvider
from tests.support import Gateway, eventually, http, missing, rienda, write_policy

PORT = 6006  # nothing else listens inside the namespace
URL = f"http://127.0.0.1:{PORT}"
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.mark.timeout(600)
def test_phoenix_understands_a_run(tmp_path):
    if not shutil.which("phoenix"):
        missing("phoenix is not on PATH")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        missing("this user can't make a network namespace")
    command = [*ISOLATED, sys.executable, "-m", "tests.telemetry.test_phoenix", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    spans = sorted(json.loads((tmp_path / "spans.json").read_text()), key=lambda span: span["start_time"])
    first = {span["span_kind"]: span for span in reversed(spans)}
    assert first.keys() == {"AGENT", "LLM", "TOOL", "RETRIEVER", "EMBEDDING", "GUARDRAIL"}
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert [span["name"] for span in spans if not span["parent_id"]] == ["invoke_agent job"]

    model, tool, search = (first[kind]["attributes"] for kind in ("LLM", "TOOL", "RETRIEVER"))
    assert (model["llm.model_name"], model["llm.token_count.completion"], model["session.id"]) == ("m", 10, "job")
    assert model["llm.input_messages.0.message.content"].startswith("Tell EMAIL_ADDRESS_")
    assert model["llm.output_messages.0.message.tool_calls.0.tool_call.function.name"] == "search"
    assert (tool["tool.name"], tool["output.value"]) == ("search", "Staff get 22 days of holiday.")
    assert search["input.value"] == "holiday"
    assert search["retrieval.documents.0.document.content"] == "Staff get 22 days of holiday."
    assert search["retrieval.documents.0.document.id"]
    assert isinstance(search["retrieval.documents.0.document.score"], float)


def send_a_run(folder):
    def script(received):
        return Reply("22 days.", [("search", {"query": "holiday"})] if len(received.messages) == 1 else [])

    def search(name, arguments):
        found = gateway.post(arguments, "/v1/knowledge/search", "job", {"x-rienda-key": key["key"]})
        return found.json()["results"][0]["text"]

    with SimulatedProvider(script) as provider:
        settings = {"record": "content", "embedder": {"model": "m"}, "pii": {"entities": {"PERSON": False}}}
        write_policy(folder, provider, **settings)
        (folder / "leave.txt").write_text("Staff get 22 days of holiday.")
        added = rienda("knowledge", "add", "leave.txt", "--department", "hr", "--security-level", 1, cwd=folder)
        assert added.returncode == 0, added.stderr
        eventually(lambda: get("/healthz"), 500)
        with Gateway(write_policy(folder, provider, telemetry={"phoenix": URL}, **settings)) as gateway:
            (key,) = gateway.cli("keys", "create", "app", "--department", "hr", "--clearance", 1)
            gateway.agent(run="job", key=key["key"], task="Tell ana@example.com about holidays.").work(search)


def get(path):
    with suppress(httpx2.TransportError):
        return response if (response := http.get(URL + path)).status_code == 200 else None


def whole_trace():
    spans = (response := get("/v1/projects/default/spans")) and response.json()["data"]
    return spans and any(span["span_kind"] == "AGENT" for span in spans) and spans


def main(folder):
    settings = {
        "WORKING_DIR": str(folder / "phoenix"),
        "HOST": "127.0.0.1",
        "PORT": str(PORT),
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
        "DISABLE_AGENT_ASSISTANT": "true",
        "ENABLE_MCP_SERVER": "false",
    }
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder)} | {f"PHOENIX_{k}": v for k, v in settings.items()}
    with subprocess.Popen(["phoenix", "serve"], env=variables) as phoenix:
        try:
            send_a_run(folder)
            (folder / "spans.json").write_text(json.dumps(eventually(whole_trace)))
        finally:
            phoenix.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
