"""The guard that keeps a proposed call from the agent until a person has approved it."""

import json

import msgspec

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Stopped
from rienda.core.hashing import new_id
from rienda.core.ledger import Settlement
from rienda.core.money import Nano
from rienda.core.receipt import Receipt, status_of
from rienda.services import Services
from rienda.store.approvals import Approval
from rienda.tools.approval import Approver


class Held(msgspec.Struct, array_like=True):
    """The response exactly as it will be sent, so that a retry needs neither the model nor the other guards."""

    body: bytes
    headers: dict[str, str]
    cost: Nano


class Gate:
    def __init__(self, services: Services, gated: frozenset[str]) -> None:
        self._services, self._gated, self._approver = services, gated, services.shared(Approver)
        self._names = {
            spelling for name in gated for spelling in (msgspec.json.encode(name), json.dumps(name).encode())
        }

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        if call.exiting or not call.request.wire.generates:
            return await proceed(call)
        ref, caller, waiter = call.ref, call.caller, call.id
        request = self._approver.request(ref.owner, ref.user, caller.run_id or caller.session, call.input_hash)
        answer = None
        if approvals := await self._approver.store.join(request, waiter):
            ref.id = call.outlet.headers["x-rienda-run"] = approvals[0].run_id
        else:
            call.hold_all |= self._may_propose(call)
            answer = await proceed(call)
            calls = [(each.id, each.name, each.arguments) for each in answer.calls if each.name in self._gated]
            if not calls:
                return answer
            approvals = await self._approver.ask(ref, request, waiter, calls, self._as_sent(call, answer))

        tools = ", ".join(dict.fromkeys(each.tool for each in approvals))
        keep_alive = call.outlet.keep_alive if call.request.stream else None
        try:
            stored = await self._approver.decision(ref, request, waiter, tools, hand_on=True, keep_alive=keep_alive)
        except Stopped as stopped:
            for approval in approvals:
                await self._services.cashier.settle(Settlement(ref, self._refused(call, approval, stopped), held=False))
            raise
        held = msgspec.msgpack.decode(stored, type=Held)
        call.outlet.headers, call.outlet.rewriter, call.cost = held.headers, None, held.cost
        return msgspec.structs.replace(answer or Answer(finish="calls"), body=held.body, edited=False)

    def _may_propose(self, call: ModelCall) -> bool:
        """Then no text is streamed ahead: a denial replaces the whole answer, and a retry is sent the whole of it."""
        if not (call.request.stream and call.request.offers_tools):
            return False
        offered = call.request.wire.frame(call.request)
        return any(name in offered for name in self._names)

    def _as_sent(self, call: ModelCall, answer: Answer) -> bytes:
        body = call.request.wire.render(call.request, answer)
        if rewriter := call.outlet.rewriter:
            body = rewriter.frames(body, True) if call.request.stream else rewriter.document(body)
        return msgspec.msgpack.encode(Held(body, call.outlet.headers, call.cost))

    def _refused(self, call: ModelCall, approval: Approval, stopped: Stopped) -> Receipt:
        return Receipt(
            new_id("rcpt"),
            approval.created,
            call.ref.id,
            "tool",
            status_of(stopped.stop),
            approval.tool_call_id,
            key=call.ref.owner,
            department=call.ref.department,
            user=call.ref.user,
            tool=approval.tool,
            tool_call_id=approval.tool_call_id,
            input_hash=self._services.secret.hash_call(approval.tool, approval.arguments),
            duration_ms=round((self._services.now() - approval.created) * 1000, 1),
            error=stopped.code,
        )
