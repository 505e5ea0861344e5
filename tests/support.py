"""What tests share: a real gateway in front of the simulated provider, and an agent on the official clients."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field

import anthropic
import httpx2
import openai
import pytest

from rienda.gateway.server import BackgroundGateway
from rienda.policy import load_policy

PROTOCOLS = ["chat", "responses", "messages"]
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)

# Making a TLS context takes longer than most tests, and loopback needs none.
http = httpx2.Client(verify=False, trust_env=False, timeout=120, limits=httpx2.Limits(max_connections=None))


def missing(reason):
    """For a test whose service, browser or model isn't here."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def eventually(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return result


def rienda(*args, cwd=None, stdin=None, env=None):
    command = [sys.executable, "-m", "rienda", *map(str, args)]
    return subprocess.run(
        command, cwd=cwd, input=stdin, env=os.environ | (env or {}), capture_output=True, encoding="utf-8"
    )


def write_policy(folder, provider=None, **settings):
    folder.mkdir(exist_ok=True)
    path = folder / "rienda.yaml"
    path.write_text(json.dumps((provider.settings() if provider else {}) | settings, ensure_ascii=False), "utf-8")
    return path


class Door:
    """The ways in to a gateway at `url`, whose rienda.yaml is in `folder`."""

    def openai(self, run=None, key="sk-test", retries=0, headers=None):
        headers = (headers or {}) | ({"x-rienda-run": run} if run else {})
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key, max_retries=retries, default_headers=headers, http_client=http
        )

    def anthropic(self, run=None, key="sk-test", retries=0, headers=None):
        headers = (headers or {}) | ({"x-rienda-run": run} if run else {})
        return anthropic.Anthropic(
            base_url=self.url, api_key=key, max_retries=retries, default_headers=headers, http_client=http
        )

    def post(self, body, path="/v1/chat/completions", run=None, headers=None):
        headers = (headers or {}) | ({"x-rienda-run": run} if run else {})
        return http.post(
            self.url + path, content=body if isinstance(body, bytes) else json.dumps(body), headers=headers
        )

    def ask(self, text="hi", run=None, headers=None, **fields):
        return self.post(
            {"model": "m", "messages": [{"role": "user", "content": text}]} | fields, run=run, headers=headers
        )

    def agent(self, protocol="chat", stream=False, task="Find the report.", tools=("search",), model="m", **client):
        made = self.anthropic(**client) if protocol == "messages" else self.openai(**client)
        return Agent(made, protocol, stream, tools, model, [{"role": "user", "content": task}])

    def stored_bytes(self):
        """All that is on disk. Another process reads it: closing a file here would drop this one's SQLite locks."""
        return subprocess.check_output(["find", self.folder / ".rienda", "-type", "f", "-exec", "cat", "{}", "+"])

    def cli(self, *args):
        """The JSON rows of a command that must succeed."""
        done = rienda(*args, "--json", cwd=self.folder)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


class Gateway(Door, BackgroundGateway):
    def __init__(self, config):
        super().__init__(load_policy(config))
        self.folder = config.parent

    def run(self, run_id):
        """The same row as `rienda runs RUN --json`, without starting a process."""
        (run,) = self.wait_for(self.services.runs.named(run_id))
        return run.public(time.time())

    def receipts(self, run_id=None):
        found = self.wait_for(self.services.receipts.latest(100_000))
        return [receipt.public() for receipt in found if run_id in (None, receipt.run_id)]


class GatewayProcess(Door):
    """`rienda serve`, for tests that kill it or need several."""

    def __init__(self, config, *options, env=None):
        self.folder = config.parent
        command = [sys.executable, "-m", "rienda", "serve", "--port", "0", *map(str, options)]
        self.process = subprocess.Popen(
            command, cwd=self.folder, env=os.environ | (env or {}), stdout=subprocess.PIPE, text=True
        )
        self.url = self.process.stdout.readline().split()[4].rstrip(",")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.communicate()


@dataclass
class Step:
    text: str
    calls: list  # of (id, name, arguments)
    finish: str
    headers: dict


@dataclass
class Agent:
    """A plain tool loop on an official client."""

    client: object
    protocol: str
    stream: bool
    tools: tuple
    model: str
    history: list
    steps: list = field(default_factory=list)

    def step(self, **fields):
        self.steps.append(getattr(self, f"_{self.protocol}")(fields))
        return self.steps[-1]

    def give(self, *results):
        """The results of the last step's calls."""
        pairs = [(call[0], result) for call, result in zip(self.steps[-1].calls, results, strict=True)]
        if self.protocol == "chat":
            self.history += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in pairs]
        elif self.protocol == "responses":
            self.history += [{"type": "function_call_output", "call_id": id, "output": text} for id, text in pairs]
        else:
            blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in pairs]
            self.history.append({"role": "user", "content": blocks})

    def say(self, text):
        self.history.append({"role": "user", "content": text})

    def work(self, tool=None, limit=100, **fields):
        """Go on until an answer has no tool calls. By default every result is new."""
        tool = tool or (
            lambda name, arguments: os.urandom(9).hex(" ").translate(str.maketrans("0123456789", "ghijklmnop"))
        )
        for _ in range(limit):
            if not (step := self.step(**fields)).calls:
                break
            self.give(*[tool(name, arguments) for _, name, arguments in step.calls])
        return step

    def _send(self, api, fields, tools, final):
        fields = {"model": self.model} | ({"tools": tools} if tools else {}) | fields
        if not self.stream:
            raw = api.with_raw_response.create(**fields)
            return raw.parse(), raw.headers
        with api.stream(**fields) as events:
            response = getattr(events, "response", None) or events._response
            return final(events), response.headers

    def _chat(self, fields):
        def final(events):
            try:
                return events.get_final_completion()
            except openai.LengthFinishReasonError as error:
                return error.completion

        tools = [
            {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in self.tools
        ]
        answer, headers = self._send(self.client.chat.completions, {"messages": self.history} | fields, tools, final)
        message = answer.choices[0].message
        calls = [
            (each.id, each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls or ()
        ]
        self.history.append(message.model_dump(exclude_none=True, warnings=False))
        return Step(message.content or "", calls, answer.choices[0].finish_reason, headers)

    def _responses(self, fields):
        tools = [{"type": "function", "name": name, "parameters": {"type": "object"}} for name in self.tools]
        answer, headers = self._send(
            self.client.responses, {"input": self.history} | fields, tools, lambda events: list(events)[-1].response
        )
        calls = [
            (each.call_id, each.name, json.loads(each.arguments))
            for each in answer.output
            if each.type == "function_call"
        ]
        self.history += [each.model_dump(exclude_none=True, warnings=False) for each in answer.output]
        return Step(answer.output_text, calls, answer.status, headers)

    def _messages(self, fields):
        tools = [{"name": name, "input_schema": {"type": "object"}} for name in self.tools]
        fields = {"messages": self.history, "max_tokens": 1000} | fields
        answer, headers = self._send(self.client.messages, fields, tools, lambda events: events.get_final_message())
        calls = [(each.id, each.name, each.input) for each in answer.content if each.type == "tool_use"]
        self.history.append(
            {
                "role": "assistant",
                "content": [each.model_dump(exclude_none=True, warnings=False) for each in answer.content],
            }
        )
        return Step(
            "".join(each.text for each in answer.content if each.type == "text"), calls, answer.stop_reason, headers
        )
