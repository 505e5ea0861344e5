"""A Python function as the subject of a suite. Each case is a run of its own, inside the evaluation's."""

import asyncio
import contextvars
import inspect
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rienda.core.conversation import ToolCall
from rienda.core.errors import SetupError
from rienda.core.money import nano, show_money
from rienda.core.text import as_text
from rienda.evals.checks import Output
from rienda.evals.subjects import NoAnswer, matched
from rienda.evals.suite import Case, Suite
from rienda.evals.texts import short
from rienda.policy.spelling import snake_case
from rienda.sdk.context import Daemons
from rienda.sdk.runs import Run

Function = Callable[..., Any]


def load_function(name: str, *folders: Path) -> Function:
    """`package.module:function`, or `path/to/file.py:function`."""
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        folders = tuple([(folder / module).parent for folder in folders])
        name = f"{Path(module).stem}:{attribute}"
    sys.path[:0] = [path for folder in folders if (path := str(folder.absolute())) not in sys.path]
    try:
        function: Function = resolve_name(name)
    except Exception as error:
        raise SetupError(f"Can't load the callable {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise SetupError(f"{name} is not a function. Name one as module:function.")
    return function


async def _in_thread(work: Callable[[], Any]) -> Any:
    """On a daemon thread, so that a function that never returns can't keep the gate from ending."""

    def run() -> Any:
        try:
            return work()
        except BaseException as error:  # a function's sys.exit(0) must not pass for the gate's
            raise NoAnswer(f"{type(error).__name__}: {short(str(error), 400)}") from None

    return await asyncio.wrap_future(Daemons().submit(contextvars.copy_context().run, run))


class FunctionSubject:
    def __init__(self, function: Function, suite: Suite, parent: Run) -> None:
        self._function, self._parent = function, parent
        self.label = suite.settings.callable or getattr(function, "__qualname__", "a callable")
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            message = f"Python can't tell which arguments {self.label} takes. Wrap it in a function of your own."
            raise SetupError(message) from None
        self._names = [each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.takes_others = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.variables: Collection[str] = self._names
        wanted = [check.wanted for case in suite.cases for check in case.checks if check.kind == "tools_called"]
        if any(call.arguments for calls in wanted for call in calls):
            raise SetupError(f"{suite.path}: a callable's tools are known from receipts, which hold no `arguments`.")

    async def __call__(self, case: Case) -> Output:
        spent = await asyncio.to_thread(lambda: nano(self._parent.cost))
        if (cap := self._parent.limits.cost) and spent >= cap:  # the SDK stops nothing in observe mode
            raise NoAnswer(f"The evaluation has spent its {show_money(cap)}.")
        keywords = matched(case, self._names[case.input is not None :])
        if self.takes_others:
            taken = {snake_case(name) for name in self._names}
            keywords |= {name: value for name, value in case.variables.items() if snake_case(name) not in taken}
        given = {name: value for name, value in keywords.items() if value is not None}
        inputs = [] if case.input is None else [case.input]
        async with Run() as run:
            started = time.perf_counter()
            value = await _in_thread(lambda: self._function(*inputs, **given))
            try:
                value = await value if inspect.isawaitable(value) else value
            except (Exception, SystemExit) as error:
                raise NoAnswer(f"{type(error).__name__}: {short(str(error), 400)}") from None
            latency_ms = (time.perf_counter() - started) * 1000
        output = await run.runtime.async_wait(_seen_in(run))
        output.text, output.latency_ms = "" if value is None else as_text(value), latency_ms
        return output


async def _seen_in(run: Run) -> Output:
    services, account = run.runtime.services, await run.account()
    if account.stop:
        raise NoAnswer(f"Rienda stopped it ({account.stop.reason}): {account.stop.detail}.")
    tree = await services.runs.tree(account)
    names = [receipt.tool for receipt in await services.receipts.of(tree) if receipt.kind == "tool"]
    names += [proposal.tool for member in tree for proposal in member.proposals]
    cost = account.spent + sum(run.spent_elsewhere.values()) if account.model_calls or run.spent_elsewhere else None
    return Output("", [ToolCall("", name, "{}") for name in dict.fromkeys(names) if name], cost)
