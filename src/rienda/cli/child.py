"""The program that `rienda run` starts: its environment, its signals and its exit code."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

import click

from rienda.policy import Policy
from rienda.policy.models import BUILT_IN

NOT_FOUND, NOT_RUNNABLE = 127, 126

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def upstreams() -> dict[str, str]:
    """Where the clients pointed before Rienda. Inside another `rienda run`, that is what it saved."""
    get = os.environ.get
    openai = get("RIENDA_OPENAI_UPSTREAM", get("OPENAI_BASE_URL") or get("OPENAI_API_BASE"))
    anthropic = get("RIENDA_ANTHROPIC_UPSTREAM", (base := get("ANTHROPIC_BASE_URL")) and f"{base.rstrip('/')}/v1")
    return {"openai": openai or "", "anthropic": anthropic or ""}


def environment(policy: Policy, gateway_url: str, run_id: str) -> dict[str, str]:
    base = f"{gateway_url}/runs/{quote(run_id, safe='')}"
    variables = os.environ | {
        "OPENAI_BASE_URL": f"{base}/v1",
        "OPENAI_API_BASE": f"{base}/v1",
        "ANTHROPIC_BASE_URL": base,
        "ANTHROPIC_API_URL": base,
        "RIENDA_RUN": run_id,
        **{f"RIENDA_{maker.upper()}_UPSTREAM": url for maker, url in upstreams().items()},
    }
    if policy.file:
        variables["RIENDA_CONFIG"] = str(policy.file)
    direct = variables.get("no_proxy") or variables.get("NO_PROXY")
    variables["no_proxy"] = variables["NO_PROXY"] = (
        direct if direct == "*" else ",".join(filter(None, [direct, "127.0.0.1"]))
    )
    for public in BUILT_IN.values():
        # The clients won't start without a key. But a stand-in must not hide one that they would find by themselves.
        relies_on_caller = any(
            each.base_url.rstrip("/") == public.base_url and not each.api_key_env for each in policy.providers.values()
        )
        if policy.providers and public.api_key_env and not relies_on_caller:
            variables.setdefault(public.api_key_env, "rienda")
    return variables


def _has_the_keyboard() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def supervise(command: Sequence[str], variables: dict[str, str]) -> int:
    """Runs the command to its end. Returns its exit code, as a shell would."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (number in _FROM_THE_KEYBOARD and _has_the_keyboard()):  # the terminal has told the child itself
            child.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        child = subprocess.Popen(command, env=variables, close_fds=False)  # a shell's 3<file stays open for it
        for number in early:
            child.send_signal(number)
        code = child.wait()
    except OSError as error:
        click.echo(f"Error: Can't run {command[0]}: {error.strerror}.", err=True)
        return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    return 128 - code if code < 0 else code
