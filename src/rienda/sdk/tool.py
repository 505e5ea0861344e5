"""`rienda.tool`: a function under a contract."""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from rienda.policy.tools import Tool
from rienda.sdk import context, runtime
from rienda.sdk.hosts import LoopHost, ThreadHost, complete
from rienda.sdk.settings import from_keywords, polling_tools
from rienda.tools.arguments import KEY, Parameters, as_json
from rienda.tools.call import Host, ToolCall
from rienda.tools.contract import UNDECLARED, contract_of
from rienda.tools.execution import Execution
from rienda.tools.outcome import Outcome

P = ParamSpec("P")
T = TypeVar("T")

_MARK = "__rienda_tool__"
_contract_of = functools.lru_cache(4096)(contract_of)


def terms(**settings: Any) -> Tool:
    return from_keywords(Tool, settings, "A tool")


def is_guarded(function: object) -> bool:
    return getattr(function, _MARK, False) is True


async def guarded(
    blocking: bool, name: str, own: Tool, arguments: Mapping[str, Any], run: Callable[[str], Any], **details: Any
) -> Outcome[Any]:
    """One call, in the current run. `details` are further fields of `ToolCall`. If `blocking`, it never suspends."""
    if current := context.current_run():
        engine, ref = current.runtime, current.ref
    else:
        engine, caller = runtime.current() if blocking else await runtime.async_current()
        ref = engine.services.run_ref(caller)
    host: Host = ThreadHost(engine) if blocking else LoopHost(engine)
    contract = _contract_of(engine.services.policy.tools.get(name, UNDECLARED), own)
    call = ToolCall(name, as_json(arguments), ref, contract, run, **details)
    if not ref.named and engine.desk.may_be_proposed(name):
        await host.ask(engine.desk.find_proposer(ref, name, call.arguments, call.defaults))
    return await Execution(engine.desk, call, host).outcome()


class Decorator(Protocol):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Callable[P, Coroutine[Any, Any, Outcome[T]]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Outcome[T]]: ...


@overload
def tool(  # type: ignore[overload-overlap]
    function: Callable[P, Coroutine[Any, Any, T]], /
) -> Callable[P, Coroutine[Any, Any, Outcome[T]]]: ...
@overload
def tool(function: Callable[P, T], /) -> Callable[P, Outcome[T]]: ...
@overload
def tool(
    *,
    name: str | None = None,
    timeout_ms: int | None = None,
    max_attempts: int | None = None,
    side_effects: bool | None = None,
    approval: bool | None = None,
    polling: bool | None = None,
    cost: float | None = None,
    status_check: Callable[..., Any] | None = None,
) -> Decorator: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    status_check: Callable[..., Any] | None = None,
    **settings: Any,
) -> Any:
    """Makes a function return an `Outcome`, on time. What the policy declares under its name overrides `settings`."""
    decorate = functools.partial(_decorate, name, terms(**settings), status_check)
    return decorate(function) if function is not None else decorate


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__, inspect.unwrap(function))))


def _decorate(name: str | None, own: Tool, check: Callable[..., Any] | None, function: Callable[..., Any]) -> Any:
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("rienda.tool takes a function that returns its result. Its settings are keywords.")
    if not (name := name or getattr(function, "__name__", None)):
        raise TypeError("This callable has no name, so give it one: rienda.tool(name=…).")
    if is_guarded(function) and name == function.__name__:
        raise TypeError(f"{name} has a contract already. Give all its settings to one rienda.tool.")
    if check is not None and not callable(check):
        raise TypeError("`status_check` must be a function that takes the tool's own arguments.")
    if own.polling:
        polling_tools.add(name)
    parameters, blocking = Parameters(function), not _is_async(function)
    ask = check and _status_check(check, blocking)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Outcome[Any]]:
        return guarded(
            blocking,
            name,
            own,
            parameters.named(args, kwargs),
            functools.partial(parameters.call, function, args, kwargs),
            takes_key=parameters.takes_key,
            status_check=ask and functools.partial(ask, args, kwargs),
            defaults=parameters.defaults,
        )

    def blocking_tool(*args: Any, **kwargs: Any) -> Outcome[Any]:
        return complete(call(args, kwargs))

    async def async_tool(*args: Any, **kwargs: Any) -> Outcome[Any]:
        return await call(args, kwargs)

    wrapper: Any = functools.wraps(function)(blocking_tool if blocking else async_tool)
    # Frameworks build a model's schema from these.
    wrapper.__name__ = name
    wrapper.__signature__ = parameters.shown.replace(return_annotation=inspect.Signature.empty)
    wrapper.__annotations__ = {
        each: kind for each, kind in wrapper.__annotations__.items() if each not in (KEY, "return")
    }
    setattr(wrapper, _MARK, True)
    return wrapper


def _status_check(check: Callable[..., Any], blocking: bool) -> Callable[..., Any]:
    """It is given the tool's own arguments, and may be of the other kind, blocking or async."""
    ask = functools.partial(Parameters(check).call, check)
    if _is_async(check):
        return (lambda *given: asyncio.run(ask(*given))) if blocking else ask
    return ask if blocking else functools.partial(asyncio.to_thread, ask)
