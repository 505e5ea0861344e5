"""The official clients, through Rienda, against a server and a model that we didn't write: llama.cpp and SmolLM2."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from platformdirs import user_cache_path

from tests.support import PROTOCOLS, Gateway, eventually, http, missing, rienda, write_policy

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FORCED = {"chat": "required", "responses": "required", "messages": {"type": "any"}}
LIMIT = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}

pytestmark = [pytest.mark.xdist_group("llama"), pytest.mark.timeout(900)]


@pytest.fixture(autouse=True)
def same_prompts(own_environment, monkeypatch):
    """Placeholders depend on the secret, and the model's answer on them."""
    monkeypatch.setenv("RIENDA_SECRET", "the same for every run of these tests")


def weights():
    path = user_cache_path("rienda-tests", ensure_exists=True) / f"{MODEL.partition('/')[2]}-Q8_0.gguf"
    if not path.exists():
        draft = path.with_suffix(".part")
        done = subprocess.run([sys.executable, HERE / "make_gguf.py", MODEL, draft], capture_output=True, text=True)
        if done.returncode:
            missing(f"{MODEL} could not be fetched: {done.stderr[-200:]}")
        draft.replace(path)
    return path


@pytest.fixture(scope="module")
def settings():
    if not shutil.which("llama-server"):
        missing("llama-server is not on PATH (conda-forge has llama.cpp)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["llama-server", "-m", weights(), "--host", "127.0.0.1", "--port", str(port), "-c", "2048", "-np", "1"]
    command += ["--threads", "1", "--temp", "0", "--jinja", "--chat-template-file", HERE / "tools.jinja"]

    def healthy():
        with suppress(httpx2.TransportError):
            return http.get(f"http://127.0.0.1:{port}/health").status_code == 200

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(healthy, 120)
            yield {
                "providers": {"local": {"base_url": f"http://127.0.0.1:{port}/v1", "self_hosted": True}},
                "models": {"m": {"price": {"input": 20, "output": 200}}},
            }
        finally:
            server.terminate()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_text_is_answered_and_its_tokens_are_booked(settings, tmp_path, protocol):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with Gateway(write_policy(tmp_path, **settings)) as gateway:
        for stream in (False, True):
            apis = {"chat": gateway.openai().chat.completions, "responses": gateway.openai().responses}
            api = apis.get(protocol) or gateway.anthropic().messages
            fields = {"input" if protocol == "responses" else "messages": question, LIMIT[protocol]: 16}
            answer = api.create(model="m", stream=stream, **fields)
            assert "Paris" in str(list(answer) if stream else answer)
        for receipt in gateway.receipts():
            assert (receipt["status"], receipt["estimated"], receipt["excess"]) == ("ok", False, 0)
            assert receipt["input_tokens"] > 10 and 0 < receipt["output_tokens"] <= 16


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_tool_call_ties_the_run_together_and_its_stop_gets_a_closing_answer(settings, tmp_path, protocol):
    schema = {
        "type": "object",
        "properties": {"city": {"enum": ["Seoul"]}},
        "required": ["city"],
        "additionalProperties": False,
    }
    tool = {
        "chat": {"type": "function", "function": {"name": "weather", "parameters": schema}},
        "responses": {"type": "function", "name": "weather", "parameters": schema},
        "messages": {"name": "weather", "input_schema": schema},
    }[protocol]
    fields = {"tools": [tool], LIMIT[protocol]: 64}
    with Gateway(write_policy(tmp_path, task_budget={"max_steps": 1}, **settings)) as gateway:
        agent = gateway.agent(protocol, stream=protocol != "responses", task="What is the weather in Seoul?")
        first = agent.step(tool_choice=FORCED[protocol], **fields)
        assert first.calls[0][1:] == ("weather", {"city": "Seoul"})
        agent.give(*["Sunny."] * len(first.calls))
        last = agent.step(**fields)
        assert last.text.startswith("[Stopped by Rienda: steps. The task is not finished.]")
        # So weak a model may have nothing to say, but it must have been asked, and have answered.
        closing = gateway.receipts()[-1]
        assert (closing["stop"], closing["status"]) == ("steps", "ok") and closing["output_tokens"] > 0
        assert first.headers["x-rienda-run"] == last.headers["x-rienda-run"]


def test_rienda_run_caps_the_example_agent(settings, tmp_path):
    write_policy(tmp_path, **settings)
    example = EXAMPLES / "capped_agent.py"
    done = rienda("run", "--max-cost", "0.05", "--name", "job", "--", sys.executable, example, "m", cwd=tmp_path)
    assert done.returncode == 3, done.stderr
    assert "[Stopped by Rienda: cost." in done.stdout
    assert 0.02 < json.loads(rienda("runs", "job", "--json", cwd=tmp_path).stdout)["cost"] <= 0.05


@pytest.mark.parametrize("example", ["langgraph_agent.py", "openai_agents_agent.py"])
def test_a_frameworks_agent_uses_its_tool_is_stopped_and_ends_normally(settings, tmp_path, example):
    write_policy(tmp_path, **settings)
    done = rienda("run", "--max-steps", "1", sys.executable, EXAMPLES / "unchanged" / example, "m", cwd=tmp_path)
    assert done.returncode == 3, done.stderr
    assert done.stdout.startswith("[Stopped by Rienda: steps.")
    receipts = [json.loads(line) for line in rienda("receipts", "--json", cwd=tmp_path).stdout.splitlines()]
    assert {(each["tool"] or each["model"], each["status"]) for each in receipts} >= {
        ("m", "ok"),
        ("get_weather", "ok"),
    }


def node_agent():
    """The example, beside its packages."""
    if not shutil.which("npm"):
        missing("Node.js and npm are not on PATH")
    folder = user_cache_path("rienda-tests") / "node"
    shutil.copytree(EXAMPLES / "unchanged" / "node", folder, dirs_exist_ok=True)
    command = ["npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-package-lock"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        missing(f"the Node clients could not be installed: {done.stderr[-200:]}")
    return folder / "agent.js"


def test_each_node_client_makes_one_run_of_a_tool_call_and_a_streamed_answer(settings, tmp_path):
    with Gateway(write_policy(tmp_path, **settings)) as gateway:
        urls = {"OPENAI_BASE_URL": f"{gateway.url}/v1", "ANTHROPIC_BASE_URL": gateway.url}
        variables = os.environ | urls | {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
        done = subprocess.run(["node", node_agent(), "m", "m"], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "OpenAI: " in done.stdout and "Anthropic: " in done.stdout
        runs = gateway.cli("runs")
        assert [(run["model_calls"], run["stop_reason"]) for run in runs] == [(2, None)] * 2
        assert all(run["tool_calls"] and run["cost"] for run in runs)
