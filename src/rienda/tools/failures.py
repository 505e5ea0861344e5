"""What an exception says about a tool's attempt. HTTP libraries are known by their shapes, so none is imported."""

import errno
from contextlib import suppress
from email.utils import parsedate_to_datetime
from traceback import walk_tb
from typing import Any, NamedTuple

MAX_CAUSES = 8
MAX_MESSAGE = 500

# Class names in the standard library, httpx, requests, urllib3, aiohttp, botocore, and the SDKs built on them.
_NEVER_SENT = {
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError", "ConnectError", "NewConnectionError"),
    *("ClientConnectorError", "EndpointConnectionError"),
}
_CONNECTING = {"ConnectTimeout", "PoolTimeout", "ConnectTimeoutError", "ConnectionTimeoutError"}
_CUT_OFF = {
    *("TransportError", "NetworkError", "ProtocolError", "ChunkedEncodingError", "ClientPayloadError"),
    *("IncompleteRead", "IncompleteReadError", "BadStatusLine", "SSLError", "ConnectionClosedError", "URLError"),
    *("SMTPServerDisconnected", "ConnectionClosed", "ConnectionDoesNotExistError", "AutoReconnect"),
}
_GRPC_STATUSES = {"UNKNOWN": 500, "INTERNAL": 500, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504}
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENETDOWN)


class NotReady(Exception):
    """Raised by a tool that has done nothing, and should be tried again: an inbox that is still empty, say."""

    def __init__(self, message: str = "not ready yet", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # in seconds


class Declined(ValueError):
    """A failure that the tool's own framework has worded for the model, and that reaches it as it is."""

    def __init__(self, text: str, reply: Any) -> None:
        super().__init__(text)
        self.reply = reply


class Failure(NamedTuple):
    code: str  # for the receipt
    transient: bool = False  # another attempt may succeed
    may_have_acted: bool = False
    http_status: int | None = None
    retry_after: float = 0


TIMED_OUT = Failure("timeout", True, True)
_UNREACHABLE, _LOST = Failure("unreachable", True), Failure("connection_lost", True, True)
_CONNECT_TIMEOUT = Failure("connect_timeout", True)  # raised from a plain timeout, which is no cause for doubt


def classify(error: BaseException, now: float) -> Failure:
    """The outermost exception that says anything decides, but a doubt anywhere behind it stands."""
    chain = [error]
    while len(chain) < MAX_CAUSES and (cause := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(cause)
    found = [failure for each in chain if (failure := _judge(each, now))]
    if not found:  # if it was cancelled or interrupted half way, it may have done anything
        return Failure(type(error).__name__, may_have_acted=not isinstance(error, Exception))
    if found[0].may_have_acted or found[0] is _CONNECT_TIMEOUT:
        return found[0]
    if found[0] is _UNREACHABLE:  # the wrappers of one refused connection don't all say so
        found = [each for each in found if each is not _LOST]
    return found[0]._replace(may_have_acted=any(each.may_have_acted for each in found))


def _judge(error: BaseException, now: float) -> Failure | None:
    if isinstance(error, BaseExceptionGroup):
        return max([classify(each, now) for each in error.exceptions], key=lambda each: each.may_have_acted)
    if isinstance(error, NotReady):
        return Failure("not_ready", True, retry_after=error.retry_after or 0)
    status = _http_status(error)
    if not status and (status := _status_being_read(error)) and status < 400:
        return Failure("unreadable_answer", may_have_acted=True, http_status=status)
    if status:
        in_doubt = status == 408 or status >= 500
        return Failure(f"http_{status}", in_doubt or status == 429, in_doubt, status, _retry_after(error, now))
    names = {kind.__name__ for kind in type(error).__mro__}
    if names & _CONNECTING and not names & _NEVER_SENT:
        return _CONNECT_TIMEOUT
    if names & _NEVER_SENT or getattr(error, "errno", None) in _NO_ROUTE:
        return _UNREACHABLE
    if isinstance(error, ValueError | TypeError) or names & {"ValidationError", "UnsupportedProtocol"}:
        return Failure("invalid")
    if any("Timeout" in name for name in names):
        return TIMED_OUT
    if names & _CUT_OFF or any(name.endswith("ConnectionError") for name in names):
        wrapped = _wrapped(error)
        return (wrapped and _judge(wrapped, now)) or _LOST
    return None


def _wrapped(error: BaseException) -> BaseException | None:
    """The error that this one only passes on. Its mere context is no proof that nothing was sent."""
    first = error.args[0] if error.args else None
    for inner in (getattr(first, "reason", None), getattr(error, "reason", None), error.__cause__):
        if isinstance(inner, BaseException) and inner is not error and not isinstance(inner, ValueError | TypeError):
            return inner
    return None


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    if any(kind.__name__ == "RpcError" for kind in type(error).__mro__) and hasattr(error, "code"):
        return _GRPC_STATUSES.get(error.code().name)
    for holder in (error, response):
        for name in ("status_code", "status", "http_status"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return int(status)
    return None


def _status_being_read(error: BaseException) -> int | None:
    """Of the response whose `json()` raised this. A proxy's 502 page is a ValueError there, but no bad argument."""
    for frame, _ in walk_tb(error.__traceback__):
        if frame.f_code.co_name == "json":
            response = frame.f_locals.get("self")
            if isinstance(status := getattr(response, "status_code", None) or getattr(response, "status", None), int):
                return status
    return None


def _retry_after(error: BaseException, now: float) -> float:
    headers: Any = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
    if not hasattr(headers, "get"):
        return 0
    value = str(headers.get("Retry-After") or headers.get("retry-after") or 0)
    with suppress(ValueError):
        return max(0, float(value))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(value).timestamp() - now)
    return 0


def describe(error: BaseException) -> str:
    message = " ".join(str(error)[: 2 * MAX_MESSAGE].split())[:MAX_MESSAGE]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
