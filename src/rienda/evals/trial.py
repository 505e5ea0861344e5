"""Model calls that Rienda makes to measure something: shadow copies, evaluation cases and judges."""

import asyncio
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from msgspec import structs

from rienda.core.call import Answer, Caller, ModelCall, Proceed
from rienda.core.cashier import Booked
from rienda.core.money import Nano
from rienda.core.outlet import Collector
from rienda.core.request import Request, Wire
from rienda.core.run import Limits
from rienda.policy.models import BUILT_IN
from rienda.services import Services
from rienda.wire import CHAT, MESSAGES, RESPONSES
from rienda.wire.prompted import ToolOffer, new_request, read_error

RETRY_AFTER_S = (0.5, 2)

_WIRES = (CHAT, RESPONSES, MESSAGES)
_NEVER = 10**12


def only_cost(cost: Nano) -> Limits:
    """A trial's limits. `task_budget` is for one task of an agent, not for a whole suite."""
    return Limits(cost, _NEVER, _NEVER, _NEVER)


@dataclass(slots=True)
class Witness:
    """What was seen of one call, from inside masking."""

    kind: Literal["live", "shadow", "eval"]
    home: str = ""  # the one provider that may be sent the caller's credential
    request: Request | None = None  # masked
    masked: Answer | None = None
    latency_ms: float = 0  # the provider's alone: time spent in line for money isn't the model's
    cost: Nano = 0
    attempts: int = 0
    prompt_hash: str = ""
    answer: Answer | None = None  # with the masked values restored
    error: str = ""  # a code
    message: str = ""
    status: int = 0

    @property
    def may_pass(self) -> bool:
        """Whether the error is one that another try may not meet."""
        return self.status in (408, 429) or self.status >= 500

    async def follow(self, call: ModelCall, proceed: Proceed) -> Answer:
        self.request, token = call.request.copy(), _witness.set(self)
        try:
            answer = await proceed(call)
        finally:
            _witness.reset(token)
            self.cost, self.attempts = call.cost, call.attempts
            self.prompt_hash = call.details.get("prompt", {}).get("hash", "")
        self.masked = structs.replace(answer, body=None)  # guards further out restore its calls in place
        return answer


_witness: ContextVar[Witness | None] = ContextVar("witness", default=None)


def _note_latency(booked: Booked) -> None:
    if witness := _witness.get():
        witness.latency_ms = booked.settled.receipts[-1].details.get("provider_ms", 0)


async def trial_guard(call: ModelCall, proceed: Proceed) -> Answer:
    witness = _witness.get()
    assert witness, "a trial is made through Trials"
    call.details[witness.kind] = True
    call.ref.observe = False  # a trial's budget holds in observe mode too
    call.home = witness.home or "no provider"
    return await witness.follow(call, proceed)


class Trials:
    def __init__(self, services: Services) -> None:
        self._services = services
        services.cashier.listeners.append(_note_latency)

    async def call(self, wire: Wire, body: bytes, caller: Caller, witness: Witness) -> Witness:
        """Fills in the witness, with either an answer or an error."""
        response, token = Collector(), _witness.set(witness)
        try:
            await self._services.trials.handle(wire, body, caller, response)
        finally:
            _witness.reset(token)
        witness.status = response.status
        if response.status != 200:
            witness.message = read_error(bytes(response.body))
            witness.error = "budget" if "x-rienda-stop" in response.headers else f"http_{response.status}"
        elif "x-rienda-stop" in response.headers:
            witness.error, witness.message = "budget", "The budget cut this answer short."
        else:
            witness.answer = wire.read(bytes(response.body))
        return witness

    async def ask(self, request: Request, caller: Caller) -> Witness:
        """A call of an evaluation. A provider's passing fault says nothing about quality, so it is tried again."""
        body = request.wire.encode(request, request.model)
        for pause in RETRY_AFTER_S:
            if not (witness := await self.call(request.wire, body, caller, Witness("eval"))).may_pass:
                return witness
            await asyncio.sleep(pause)
        return await self.call(request.wire, body, caller, Witness("eval"))

    async def request(self, model: str, tools: Sequence[ToolOffer] = ()) -> Request:
        """An empty request, in the first protocol that the model's provider lists. Raises if it can't be served."""
        policy = self._services.policy
        provider = (BUILT_IN | policy.providers).get(policy.provider_of(model) or "")
        spoken = [wire for name in (provider.protocols if provider else ()) for wire in _WIRES if wire.name == name]
        wire, listed = spoken[0] if spoken else CHAT, policy.models.get(model)
        await self._services.catalog.target(listed.route.strong if listed and listed.route else model, wire, Caller())
        return new_request(wire, model, tools)
