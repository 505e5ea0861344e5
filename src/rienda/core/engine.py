"""The engine: takes a request from any door, passes it through the guards, and delivers what comes back."""

import logging
from collections.abc import Callable, Sequence
from functools import reduce
from inspect import isfunction

from xxhash import xxh3_64_intdigest as xxh3

from rienda.core.call import Answer, Caller, Guard, ModelCall, Proceed
from rienda.core.conversation import REMEMBERED_MESSAGES, History, Node
from rienda.core.errors import ProviderError, Refusal
from rienda.core.hashing import Secret, new_id
from rienda.core.memo import Memo
from rienda.core.money import dollars
from rienda.core.outlet import Outlet, Sink
from rienda.core.request import Request, Wire
from rienda.core.run import RunRef

log = logging.getLogger("rienda")


def _around(proceed: Proceed, guard: Guard) -> Proceed:
    enter = guard if isfunction(guard) else guard.__call__  # type: ignore[operator]  # which Python calls faster
    return lambda call: enter(call, proceed)


class Engine:
    def __init__(
        self, guards: Sequence[Guard], send: Proceed, run_ref: Callable[[Caller], RunRef], secret: Secret
    ) -> None:
        self._proceed = reduce(_around, reversed(guards), send)
        self._run_ref, self._secret = run_ref, secret
        self._seed = int.from_bytes(secret.derive("history")[:8])
        self._known: Memo[int, list[Node]] = Memo(REMEMBERED_MESSAGES)

    def history(self, request: Request, owner: str) -> History:
        seed = xxh3(f"{request.wire.name}\0{owner}".encode(), self._seed)
        return History(request.items.copy(), request.wire.message, seed, self._known)

    async def handle(self, wire: Wire, body: bytes, caller: Caller, sink: Sink) -> Answer | None:
        """Every outcome goes to the sink, errors included. Returns the answer, if there was one."""
        outlet = Outlet(sink)
        try:
            request = wire.parse(body)
            history = self.history(request, caller.key)
            call = ModelCall(
                request, history, caller, self._run_ref(caller), outlet, new_id("call"), self._secret.hash(body)
            )
            answer = await self._proceed(call)
            outlet.headers["x-rienda-cost"] = f"{dollars(call.cost):.9f}"
            rest = wire.render(call.request, answer)
            await (outlet.last_frames(rest) if call.request.stream else outlet.document(rest))
        except Refusal as refusal:
            await _refuse(wire, outlet, refusal)
        except Exception:
            log.exception("A call failed inside Rienda")
            await _refuse(
                wire, outlet, Refusal(500, "rienda_error", "Rienda failed on this call. Its log has the cause.")
            )
        else:
            return answer
        return None


async def _refuse(wire: Wire, outlet: Outlet, refusal: Refusal) -> None:
    if outlet.started:
        await outlet.write(wire.error_frame(refusal), last=True)
    else:
        own = refusal.body if isinstance(refusal, ProviderError) else None
        await outlet.whole(refusal.status, wire.error(refusal) if own is None else own, refusal.headers)
