"""`rienda serve`."""

import resource
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import click
import uvloop

from rienda.cli.options import inside_a_run, with_policy
from rienda.dashboard import sign_in_link
from rienda.gateway.load import MAX_CALLS, MAX_REQUEST_MB
from rienda.gateway.server import DRAIN_S, Terms, listen, log_to_stderr, serve_until_signalled, url_of
from rienda.gateway.workers import Supervisor
from rienda.policy import Policy
from rienda.services import Services
from rienda.wire.base import MAX_BODY_BYTES

F = TypeVar("F", bound=Callable[..., Any])

SPARE_FILES = 256


async def where_to_look(services: Services, url: str) -> str:
    if inside_a_run():  # an agent could start a gateway to make itself an admin
        return f"Dashboard: {url}/"
    return f"Dashboard (this link signs in one admin, once):\n  {await sign_in_link(services, url)}"


def how_to_connect(url: str) -> str:
    return f"Point an agent at it:\n  export OPENAI_BASE_URL={url}/v1\n  export ANTHROPIC_BASE_URL={url}"


async def _announce(url: str, services: Services) -> None:
    settings = services.policy.file or "its built-in settings"
    click.echo(f"Rienda is serving on {url}, with {settings}.\n{how_to_connect(url)}")
    click.echo(await where_to_look(services, url))


def _room_for(calls: int) -> int:
    """A call takes two sockets, and most systems begin with a limit of 1,024 open files."""
    wanted, (allowed, most) = 2 * calls + SPARE_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (most, wanted):  # macOS calls its ceiling unlimited, and refuses that
        if limit > allowed:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
                allowed = limit
    if 0 < allowed < wanted:
        calls = max((allowed - SPARE_FILES) // 2, 1)
        click.echo(f"The limit of {allowed} open files (ulimit -n) leaves room for {calls} calls at once.", err=True)
    return calls


def _number(name: str, default: int, least: int, most: int | None, help: str) -> Callable[[F], F]:
    return click.option(name, default=default, show_default=True, type=click.IntRange(least, most), help=help)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback, callers need a key.")
@_number("--port", 4100, 0, 65535, "0 takes any free one.")
@_number("--workers", 1, 1, 256, "Processes, which share one ledger.")
@_number("--max-calls", MAX_CALLS, 1, 10**6, "In flight on each worker. More get a 503.")
@_number("--max-request-mb", MAX_REQUEST_MB, MAX_BODY_BYTES // 2**20, None, "Of open requests on each worker.")
@_number("--drain-seconds", DRAIN_S, 0, 86_400, "How long open calls may go on after SIGTERM.")
@with_policy
def serve(
    policy: Policy, host: str, port: int, workers: int, max_calls: int, max_request_mb: int, drain_seconds: int
) -> None:
    """Start the gateway. An edit to its settings file takes effect without a restart."""
    log_to_stderr()
    listener, terms = listen(host, port), Terms(_room_for(max_calls), max_request_mb, drain_seconds)
    ready = partial(_announce, url_of(listener))
    if workers == 1:
        uvloop.run(serve_until_signalled(policy, listener, terms, ready))
    else:
        Supervisor(policy, listener, terms).run(workers, ready)
