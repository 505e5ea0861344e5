"""Carries out one tool call under its contract. Written once, for callers that block and callers that await."""

import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rienda.core.errors import Refusal, Stopped
from rienda.core.ledger import Grant
from rienda.core.receipt import Status, status_of
from rienda.store.unknowns import StillRunning, Unknown
from rienda.tools.approval import Approver
from rienda.tools.books import CallBooks
from rienda.tools.call import Host, Running, ToolCall
from rienda.tools.desk import Desk
from rienda.tools.failures import TIMED_OUT, Failure, classify, describe
from rienda.tools.outcome import Outcome

JITTER = 0.2
MAX_BACKOFF_S = 60
MAX_RETRY_AFTER_S = 300

NOT_KNOWN = "It may or may not have taken effect. Do not repeat it, or work around it: say that it must be checked."
SAFE_TO_ASK = "It may or may not have taken effect. Calling it again with the same arguments is safe."


class Execution:
    def __init__(self, desk: Desk, call: ToolCall, host: Host) -> None:
        self._desk, self._call, self._host, self._clock = desk, call, host, desk.clock
        self._books = CallBooks(desk, call)
        self._effect = self._books.effect
        self._deadline: float | None = None
        self._error: BaseException | None = None
        self._result: tuple[Any] | None = None  # once the call is known to have succeeded

    async def outcome(self) -> Outcome[Any]:
        desk, books, call = self._desk, self._books, self._call
        try:
            try:
                if desk.tab and desk.unfinished:  # those writes would keep this call off the tab, and so the next
                    await self._host.ask(desk.finish())
                grant = None if call.contract.approval or call.stop else books.hold_on_tab()
                outcome = (None if grant else await self._admit()) or await self._attempts(grant)
            except Refusal as refusal:
                outcome = await self._refused(refusal)
        except BaseException:
            await self._host.insist(books.close(unheard=self._result))
            raise
        if self._result and outcome.ok:
            books.close_as_heard()
        else:
            await self._host.insist(books.close(unheard=self._result))
        return outcome

    @property
    def was_proposed(self) -> bool:
        return self._books.was_proposed

    def _ended(self, status: Status, note: str = "", value: object = None) -> Outcome[Any]:
        books = self._books
        return Outcome(status, value, note, None if status == "ok" else self._error, books.attempts, books.id)

    async def _not_run(self, outcome: Outcome[Any], code: str) -> Outcome[Any]:
        await self._host.ask(self._books.not_run(outcome, code))
        return outcome

    async def _refused(self, refusal: Refusal) -> Outcome[Any]:
        stop = refusal.stop if isinstance(refusal, Stopped) else None
        again = " again" if self._books.attempts else ""
        note = f"{self._call.name} was not run{again}: {stop.detail if stop else refusal.message.rstrip('.')}."
        outcome = self._ended(status_of(stop) if stop else "error", note)
        with suppress(Refusal):  # the ledger is out of reach
            await self._host.ask(self._books.not_run(outcome, refusal.code, stop))
        return self._unknown(note) if self._is_in_doubt else outcome

    @property
    def _is_in_doubt(self) -> bool:
        """Whether an attempt, of this call or an earlier one, may have acted."""
        return bool(self._effect and self._effect.all_doubts)

    @property
    def _safe_to_repeat(self) -> bool:
        return self._call.takes_key or self._call.status_check is not None

    def _unknown(self, what: str) -> Outcome[Any]:
        return self._ended("unknown", f"{what} {SAFE_TO_ASK if self._safe_to_repeat else NOT_KNOWN}")

    async def _admit(self) -> Outcome[Any] | None:
        """An outcome, if the call is answered without being run."""
        call, effect, ask = self._call, self._effect, self._host.ask
        if call.stop:
            raise Stopped(call.stop)
        if call.contract.approval:
            if effect and (known := await self._repeat(await ask(self._desk.unknowns.find(effect.record.effect)))):
                return known
            await ask(self._permit())
        if not effect:
            return None
        try:
            await ask(effect.take())
        except StillRunning:
            note = f"{call.name} was not run: a call with the same arguments is still under way."
            return await self._not_run(self._ended("unknown", f"{note} {NOT_KNOWN}"), "still_running")
        if known := await self._repeat(effect.earlier):
            return known
        if effect.earlier and call.status_check:
            self._deadline = await ask(self._books.deadline())
            if found := await self._check_status():
                return await self._not_run(found, "status_check")
        return None

    async def _permit(self) -> None:
        await self._desk.services.shared(Approver).permit(self._call)

    async def _repeat(self, earlier: Unknown | None) -> Outcome[Any] | None:
        name = self._call.name
        if earlier and earlier.happened:
            await self._host.ask(self._desk.unknowns.told(earlier.effect))
            (value,) = self._desk.late_values.get(earlier.idempotency_key) or (None,)
            note = f"An earlier call to {name} with these arguments did take effect, so it was not run again."
            return await self._not_run(self._ended("ok", note if value is None else "", value), "already_happened")
        if earlier and not self._safe_to_repeat:
            what = f"{name} was not run: an earlier call with these arguments gave no answer."
            return await self._not_run(self._unknown(what), "earlier_call_unknown")
        return None

    async def _attempts(self, grant: Grant | None) -> Outcome[Any]:
        """`grant` is the first attempt's, if it has one already."""
        while True:
            self._deadline = (grant or await self._host.ask(self._books.hold())).deadline
            grant, seconds = None, self._seconds()
            value, failure = await self._attempt(seconds)
            if not failure:
                return self._ended("ok", value=value)
            pause = self._pause_after(failure)
            no_time = pause is not None and self._deadline is not None and self._clock.now() + pause >= self._deadline
            if pause is not None and not no_time:
                await self._host.sleep(self._clock.to_sleep(pause))
            if self._effect and failure.may_have_acted and (found := await self._check_status()):
                return found
            if pause is None or no_time:
                return self._given_up(failure, seconds, no_time)

    def _pause_after(self, failure: Failure) -> float | None:
        """None if the contract allows no other attempt."""
        attempts = self._books.attempts
        if not failure.transient or attempts >= self._call.contract.max_attempts:
            return None
        if failure.retry_after > MAX_RETRY_AFTER_S or (self._is_in_doubt and not self._safe_to_repeat):
            return None
        backoff: float = min(2 ** (attempts - 1), MAX_BACKOFF_S) * random.uniform(1, 1 + JITTER)
        return max(backoff, failure.retry_after)

    def _given_up(self, failure: Failure, seconds: float, no_time: bool) -> Outcome[Any]:
        how = f"failed ({describe(self._error)})" if self._error else f"gave no answer within {seconds:.3g} s"
        what = f"{self._call.name} {how}."
        if self._is_in_doubt:
            return self._unknown(what)
        if no_time:
            what += " The run has no time left for another attempt."
        elif self._books.attempts > 1:
            what += f" It was tried {self._books.attempts} times."
        if failure.retry_after > MAX_RETRY_AFTER_S:
            what += f" Its server asks for a wait of {failure.retry_after:.0f} s."
        return self._ended("budget_exhausted" if no_time and failure is not TIMED_OUT else _status(failure), what)

    def _seconds(self) -> float:
        own = self._call.contract.timeout_s
        return own if self._deadline is None else max(min(own, self._deadline - self._clock.now()), 0)

    async def _within(
        self, seconds: float, function: Callable[[str], Any], late: Callable[[Running], None]
    ) -> Running | None:
        """None if the function has not ended in time. Then, or if we are interrupted, it is left to itself."""
        clock, ended = self._clock, False
        until = clock.now() + seconds
        running = self._host.start(function, self._books.idempotency_key)
        try:
            while not ended and (left := clock.to_wait(until)) > 0:
                ended = await self._host.wait(running, left)
            ended = ended or await self._host.wait(running, 0)
        finally:
            if not ended:
                running.abandon(bool(self._effect) and function is self._call.run, partial(late, running))
        return running if ended else None

    async def _attempt(self, seconds: float) -> tuple[Any, Failure | None]:
        books, receipt, self._error = self._books, self._books.receipt, None
        try:
            running = await self._within(seconds, self._call.run, partial(books.tell_late, receipt))
        except BaseException as interruption:
            self._error = interruption
            await self._failed(Failure("cancelled", may_have_acted=True))
            raise
        if running and not running.error:
            self._result = (running.value,)
            if not books.succeed_on_tab(running.value):
                await self._host.insist(books.settle("ok", running.value))
            return running.value, None
        self._error = error = running.error if running else None
        passes = isinstance(error, self._call.passes)
        failure = classify(error, self._clock.now()) if error else TIMED_OUT
        if passes:  # a framework may word a timeout as a request to try again
            failure = Failure(type(error).__name__, may_have_acted=failure.may_have_acted)
        await self._failed(failure)
        if error and (passes or isinstance(error, SystemExit | KeyboardInterrupt)):
            raise error
        return None, failure

    async def _failed(self, failure: Failure) -> None:
        books, receipt, status = self._books, self._books.receipt, _status(failure)
        receipt.error, receipt.http_status = failure.code, failure.http_status
        if self._effect and failure.may_have_acted:
            self._effect.doubts.append((receipt.run_id, receipt.id))
            status = "unknown"
        await self._host.insist(books.settle(status, describe(self._error) if self._error else failure.code))

    async def _check_status(self) -> Outcome[Any] | None:
        """An outcome, if the check ends the call. After a no the doubt stays, since a slow request may yet arrive."""
        call, seconds = self._call, self._seconds()
        if not call.status_check:
            return None
        checked = await self._within(seconds, call.status_check, lambda running: None) if seconds else None
        if not checked or checked.error:  # then only a key makes another attempt safe
            return (
                None if call.takes_key else self._unknown(f"{call.name} gave no answer, and nor did its status check.")
            )
        happened = checked.value is not None and checked.value is not False
        self._result = (checked.value,) if happened else None
        await self._host.ask(self._books.confirm(happened))
        return self._ended("ok", value=checked.value) if happened else None


def _status(failure: Failure) -> Status:
    return "timeout" if failure is TIMED_OUT else "error"
