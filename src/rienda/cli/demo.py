"""`rienda demo`: a real gateway, a simulated provider, and an agent that won't give up."""

import json
import re
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import click

from rienda.cli import story
from rienda.cli.options import config_option
from rienda.cli.serve import how_to_connect, where_to_look
from rienda.core.errors import SetupError
from rienda.gateway.server import BackgroundGateway
from rienda.policy import load_policy
from rienda.testing import Received, Reply, SimulatedProvider, traffic

RUN = "runaway"
MODEL = "demo"
USUAL_PORT = 4100
MAX_STEPS = 50
TASK = "Find the invoice for order 7731, and send it to the customer."
FAILURE = "Error 503: the invoice service is down."
TOOLS = [{"type": "function", "function": {"name": "find_invoice", "parameters": {"type": "object"}}}]


def stubborn_model(received: Received) -> Reply:
    if received.request.model != MODEL:
        return traffic.script(received)
    if not received.request.offers_tools:
        return Reply("This is the demo's simulated model. `rienda serve` puts Rienda in front of real ones.")
    account = "I asked for order 7731's invoice several times, but the service is down. Nothing was sent."
    return Reply(account, [("find_invoice", {"order": 7731})], output_tokens=120, delay=0.05)


def _ask(url: str, messages: list[Any]) -> Any:
    body = json.dumps({"model": MODEL, "messages": messages, "tools": TOOLS}).encode()
    request = Request(f"{url}/v1/chat/completions", body, {"content-type": "application/json", "x-rienda-run": RUN})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)["choices"][0]["message"]


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def run_away(url: str, provider: SimulatedProvider) -> None:
    """An ordinary tool loop, with no limit worth the name. It knows nothing of Rienda but its URL."""
    messages: list[Any] = [{"role": "user", "content": TASK}]
    _heading(f"1. An agent is given a task: {TASK}")
    for step in range(1, MAX_STEPS):
        messages.append(answer := _ask(url, messages))
        if step > 1 and (warning := provider.received[-1].last_text.partition(FAILURE)[2].strip()):
            click.secho(f"   Rienda warns the model: {warning}", fg="yellow")
        if not answer.get("tool_calls"):
            break
        for call in answer["tool_calls"]:
            click.echo(f"   step {step}: {call['function']['name']}({call['function']['arguments']}) → {FAILURE}")
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": FAILURE})

    _heading("2. It went on, so Rienda stops it. The agent gets a closing answer, and ends normally:")
    click.secho(re.sub(r"(?m)^", "   ", answer["content"]), fg="red")
    try:
        _ask(url, messages)
    except HTTPError as refusal:
        _heading(f"3. If it tries again, it gets a {refusal.code}, and the provider gets nothing:")
        click.echo(f"   {json.load(refusal)['error']['message']}")


def _gateway(config: Path, stays: bool) -> BackgroundGateway:
    if stays:
        with suppress(SetupError):  # the port is taken
            return BackgroundGateway(load_policy(config), USUAL_PORT)
    return BackgroundGateway(load_policy(config))


@click.command()
@config_option
def demo(config: str | None) -> None:
    """Watch a runaway agent get stopped. It needs no API key, and leaves your own settings and data alone."""
    stays = sys.stdin.isatty() and sys.stdout.isatty()
    with tempfile.TemporaryDirectory(prefix="rienda-demo-") as folder, SimulatedProvider(stubborn_model) as provider:
        settings = Path(folder, "rienda.yaml")
        policy = traffic.settings(provider.url)
        policy["models"] |= provider.settings(MODEL)["models"]
        settings.write_text(json.dumps(policy))
        with _gateway(settings, stays) as gateway:
            services = gateway.services
            click.echo(f"Rienda's gateway is on {gateway.url}, in front of a simulated provider.")
            run_away(gateway.url, provider)
            _heading(f"4. Every attempt has a receipt. This is `rienda runs {RUN}`:\n")
            tree = gateway.wait_for(services.runs.named(RUN))
            story.tell(tree, gateway.wait_for(services.receipts.of(tree)), services.now(), MAX_STEPS)
            if stays:
                _heading("5. Filling the dashboard with a made-up day of other agents' work…")
                traffic.fill(gateway)
                click.echo(gateway.wait_for(where_to_look(services, gateway.url)))
                _heading(f'The gateway goes on serving, with the simulated model "{MODEL}", until Ctrl-C.')
                click.echo(f"{how_to_connect(gateway.url)}\nFor real models, run `rienda serve` in its place.")
                with suppress(KeyboardInterrupt):
                    threading.Event().wait()
