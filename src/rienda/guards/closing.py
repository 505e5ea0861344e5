"""Gives a stopped agent one closing answer, so that it ends normally instead of crashing."""

from collections.abc import Awaitable
from contextlib import suppress

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Reason, Refusal, Stop, Stopped
from rienda.core.ledger import Settlement
from rienda.core.receipt import status_of
from rienda.core.request import Request
from rienda.services import Services

ACCOUNT_TOKENS = 2048
ACCOUNT_REQUEST = (
    "This run has been stopped: {detail}. No more tools can be used. In the user's language, say briefly "
    "what was done and what remains to do. Do not claim that the task is finished."
)


class Closing:
    """Also writes the receipt of every call that was refused before an attempt."""

    def __init__(self, services: Services) -> None:
        self._cashier, self._now = services.cashier, services.now

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        asked = call.request.copy() if call.request.offers_tools else None
        try:
            try:
                return await proceed(call)
            except Stopped as stopped:
                if asked and _may_close(call, asked, stopped.stop):
                    with suppress(Stopped):  # another call has had this run's closing answer
                        return await self._close(call, proceed, asked, stopped.stop)
                raise
        except Refusal as refusal:
            if not call.attempts and refusal.status != 503:
                await self._record(call, refusal)
            raise

    async def _close(self, call: ModelCall, proceed: Proceed, asked: Request, stop: Stop) -> Answer:
        call.exiting, call.monitor = stop, None
        call.outlet.headers["x-rienda-stop"] = stop.reason
        answer = None
        if stop.reason is not Reason.OPERATOR:  # who wants nothing more spent or sent
            call.request, call.ready = asked.copy(), None
            with suppress(Refusal):
                answer = await proceed(call)
        if answer is None:
            call.request, call.ready = asked.copy(), Answer()
            answer = await proceed(call)
        call.request = asked
        return answer

    async def _record(self, call: ModelCall, refusal: Refusal) -> None:
        stop = refusal.stop if isinstance(refusal, Stopped) else None
        receipt = call.receipt(self._now(), status_of(stop) if stop else "error")
        receipt.error, receipt.http_status = refusal.code, refusal.status
        await self._cashier.settle(
            Settlement(call.ref, receipt, held=False, stop=stop, results=call.new_results()), call
        )


def _may_close(call: ModelCall, asked: Request, stop: Stop) -> bool:
    if stop.daily or asked.needs_structure or call.outlet.spoken:
        return False
    return stop.reason is Reason.DENIED or bool(call.run and call.run.has_called)


def ask_for_account(call: ModelCall, proceed: Proceed) -> Awaitable[Answer]:
    """Turns the closing pass's request into one for a summary. It comes late, so other guards see the agent's own."""
    if call.exiting and not call.ready:
        request = call.request = call.request.unstreamed()
        request.items.append(request.wire.text_item("user", ACCOUNT_REQUEST.format(detail=call.exiting.detail)))
        request.wire.forbid_tools(request)
    return proceed(call)


def closing_answer(stop: Stop, account: Answer) -> Answer:
    return Answer(f"{stop.marker}\n\n{account.text}".strip(), usage=account.usage, id=account.id)
