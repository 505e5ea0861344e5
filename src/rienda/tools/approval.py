"""Waiting for a person, which the SDK, MCP and the gateway do alike."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import count

import msgspec

from rienda.alerts import Alerts
from rienda.core.errors import Reason, Refusal, Stop, Stopped
from rienda.core.hashing import new_id
from rienda.core.run import RunRef
from rienda.services import Services
from rienda.store.approvals import Approval, Approvals
from rienda.tools.call import ToolCall
from rienda.tools.standing import obstacle, standing

POLL_S = 0.1  # decisions are made in other processes
KEEP_ALIVE_EVERY_POLLS = 20


def superseded() -> Refusal:
    message = "The same request was sent again, and that one now waits for the approval."
    return Refusal(409, "rienda_superseded", message, {"x-should-retry": "false"})


class Approver:
    def __init__(self, services: Services) -> None:
        self._services, self.store = services, services.shared(Approvals)
        self._patience_s = services.policy.approvals.timeout_ms / 1000
        self._waiting: set[str] = set()

    def request(self, *parts: object) -> str:
        return self._services.secret.hash(msgspec.msgpack.encode(parts))

    async def ask(
        self, ref: RunRef, request: str, waiter: str, calls: Sequence[tuple[str, str, str]], held: bytes = b""
    ) -> list[Approval]:
        """Each call is (id, tool, arguments)."""
        now = self._services.now()
        drafts = [
            Approval(new_id("appr"), ref.id, ref.owner, ref.user, tool, arguments, now, now + self._patience_s, call_id)
            for call_id, tool, arguments in calls
        ]
        opened = await self.store.ask(request, waiter, drafts, held)
        for each in opened:
            text = f"A call to {each.tool} in run {each.run_id} waits for approval: {each.id}."
            facts = {"id": each.id, "run_id": each.run_id, "tool": each.tool, "expires": each.expires}
            self._services.shared(Alerts).send(f"approval:{each.id}", text, facts)
        return opened

    async def decision(
        self,
        ref: RunRef,
        request: str,
        waiter: str,
        tools: str,
        hand_on: bool = False,
        keep_alive: Callable[[], Awaitable[None]] | None = None,
    ) -> bytes:
        """The held answer, once everything is approved. Raises `Stopped` for a denial, or if the run ends first."""
        polls = count(1)
        while not (stop := (await standing(self._services, ref)).stop):
            verdict = await self.store.verdict(request, waiter)
            if verdict == "denied":
                stop = Stop(Reason.DENIED, f"a person denied the call to {tools}")
            elif verdict == "expired":
                detail = f"nobody approved the call to {tools} within {self._patience_s:g} s"
                stop = Stop(Reason.DENIED, detail, "approvals.timeout_ms in rienda.yaml")
            if verdict != "pending":
                break
            await asyncio.sleep(POLL_S)
            if keep_alive and not next(polls) % KEEP_ALIVE_EVERY_POLLS:
                await keep_alive()
        if (held := await self.store.collect(request, waiter, hand_on and not stop)) is None:
            raise superseded()
        if stop:
            raise Stopped(stop)
        return held

    async def permit(self, call: ToolCall) -> None:
        """Returns once this call may run. One that was approved as the model proposed it is not asked about again."""
        ref = call.ref
        chain, stop = await standing(self._services, ref)
        if stop:
            raise Stopped(stop)
        runs, arguments = {run.id for run in chain}, msgspec.json.decode(call.arguments)

        def covers(approval: Approval) -> bool:
            try:
                return approval.run_id in runs and call.defaults | msgspec.json.decode(approval.arguments) == arguments
            except (msgspec.DecodeError, TypeError):
                return False

        if await self.store.redeem(ref.owner, call.name, covers):
            return
        if stop := await obstacle(self._services, ref, [call.name]):
            raise Stopped(stop)  # nobody should be asked about a call that can't run

        # Two like calls that wait side by side are two calls, unless the second may be the first one's retry.
        for turn in count():
            request = self.request(ref.owner, ref.user, ref.named and ref.id, call.name, call.arguments, turn)
            if call.may_return or request not in self._waiting:
                break
        self._waiting.add(request)
        waiter = new_id("wait")
        try:
            await self.ask(ref, request, waiter, [(call.id, call.name, call.arguments.decode())])
            await self.decision(ref, request, waiter, call.name)
        except asyncio.CancelledError:
            if not call.may_return:
                await self.store.collect(request, waiter)
            raise
        finally:
            self._waiting.discard(request)
