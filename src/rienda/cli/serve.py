"""`rienda serve`."""

import logging
import os
from contextlib import ExitStack

import click
import uvloop

from rienda.cli.common import with_policy
from rienda.dashboard import sign_in_link
from rienda.gateway.server import listen, serve_until_signalled, url_of
from rienda.gateway.workers import extra_workers
from rienda.policy import Policy
from rienda.services import Services


async def where_to_look(services: Services, url: str) -> str:
    if os.environ.get("RIENDA_RUN"):  # an agent could start a gateway to make itself an admin
        return f"Dashboard: {url}/"
    return f"Dashboard (this link signs in one admin, once):\n  {await sign_in_link(services, url)}"


def how_to_connect(url: str) -> str:
    return f"Point an agent at it:\n  export OPENAI_BASE_URL={url}/v1\n  export ANTHROPIC_BASE_URL={url}"


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback, callers need a key.")
@click.option("--port", default=4100, show_default=True, type=click.IntRange(0, 65535))
@click.option(
    "--workers", default=1, show_default=True, type=click.IntRange(1, 256), help="Processes, which share one ledger."
)
@with_policy
def serve(policy: Policy, host: str, port: int, workers: int) -> None:
    """Start the gateway."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    listener = listen(host, port)
    url = url_of(listener)
    with ExitStack() as stack:

        async def ready(services: Services) -> None:
            # The others start only once this one has shown that the settings work.
            stack.enter_context(extra_workers(workers - 1, policy.file, listener))
            click.echo(
                f"Rienda is serving on {url}, with {policy.file or 'its built-in settings'}.\n{how_to_connect(url)}"
            )
            click.echo(await where_to_look(services, url))

        uvloop.run(serve_until_signalled(policy, listener, ready))
