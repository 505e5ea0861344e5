"""Holds an attempt's worst case before it is sent, and settles its real cost after."""

import asyncio
import re
from math import ceil

from xxhash import xxh3_64_intdigest as xxh3

from rienda.core import anchors
from rienda.core.call import Answer, Attempt, ModelCall, Proceed, Target
from rienda.core.conversation import ToolCall
from rienda.core.errors import ProviderError, Refusal, Stop, Stopped
from rienda.core.ledger import Claim, Grant, Settlement
from rienda.core.money import Usage
from rienda.core.receipt import Receipt, status_of
from rienda.core.run import Checkpoint, Proposal
from rienda.guards.closing import ACCOUNT_TOKENS, closing_answer
from rienda.guards.worst_case import WorstCase, worst_case
from rienda.services import Services

LEAST_USEFUL_TOKENS = 64
GUESSED_MAX_OUTPUT = 16_384  # for a model whose own limit nobody has told us
MODEST_MAX_OUTPUT = 4096  # for one that refused that guess
UNSEEN_OUTPUT_TOKENS = 1024  # what a provider may go on to write before it notices a hang-up
UNSEEN_TOKENS_A_SECOND = 300  # reasoning is billed whether or not it is shown, and only its time gives it away

_NAMES_THE_LIMIT = re.compile(rb"max_(completion_|output_)?tokens|maximum context length").search


class Budget:
    def __init__(self, services: Services) -> None:
        self._cashier, self._watch, self._catalog = services.cashier, services.watch, services.catalog
        self._secret, self._now = services.secret, services.now

    async def __call__(self, call: ModelCall, send: Proceed) -> Answer:
        if call.ready:
            claim = self._claim(call)
            grant = await self._cashier.hold(claim)
            return await self._settle(call, claim, grant, call.ready, self._checkpoint(call, call.ready))
        target = call.target or await self._catalog.aim(call)
        try:
            return await self._attempt(call, target, send)
        except ProviderError as error:
            guessed = not call.request.max_output and not target.max_output and target.price.rates(0).output
            if not (guessed and error.status == 400 and _NAMES_THE_LIMIT(error.body or b"")):
                raise
        target.max_output, target.limit_is_unproven = MODEST_MAX_OUTPUT, True
        try:
            return await self._attempt(call, target, send)
        except ProviderError:
            target.max_output, target.limit_is_unproven = None, False  # that wasn't the cause
            raise

    def _claim(self, call: ModelCall) -> Claim:
        request = call.request
        return Claim(
            call.ref,
            call.receipt(self._now(), "unknown"),
            counted=request.wire.billed
            and (not call.attempts or bool(call.exiting))
            and not (call.exiting and call.ready),
            step=request.wire.generates and not call.exiting,
            uses_tools=request.offers_tools,
            exiting=call.exiting,
            persons_turn=xxh3(request.previous_id.encode(), call.history.tip.digest) if call.persons_turn else 0,
            waited_for_reply=call.waited_for_reply,
        )

    async def _attempt(self, call: ModelCall, target: Target, send: Proceed) -> Answer:
        request, claim = call.request, self._claim(call)
        if request.wire.generates:
            claim.want = request.max_output or target.max_output or GUESSED_MAX_OUTPUT
            if call.exiting:
                claim.want = min(claim.want, ACCOUNT_TOKENS + request.thinking_budget)
            claim.least = min(claim.want, LEAST_USEFUL_TOKENS + request.thinking_budget)
            claim.open_ended = not request.max_output
        limit = _limit_to_send(call, target, claim.want)
        body = request.wire.encode(request, target.name, limit, target.limit_field)
        worst = worst_case(call, target, body)
        claim.receipt.provider, claim.fixed, claim.per_token = target.provider, worst.fixed, worst.per_token

        grant = await self._cashier.hold(claim)
        if grant.tokens != claim.want:
            limit = _limit_to_send(call, target, grant.tokens)
            body = request.wire.encode(request, target.name, limit, target.limit_field)
        patience = target.timeout_s
        if call.time_share < 1 and grant.deadline is not None:
            patience = min(patience, round((grant.deadline - self._now()) * call.time_share, 3))
        call.attempt = attempt = Attempt(
            body, self._watch.over(grant, patience), call.hold_all or grant.tool_calls_left == 0
        )
        clock = asyncio.get_running_loop().time
        sent_at = clock()
        try:
            with attempt.flight:
                answer = await send(call)
        except BaseException as error:
            await self._settle_failure(call, claim, grant, worst, error, clock() - sent_at)
            raise

        receipt, stop, seconds = claim.receipt, None, clock() - sent_at
        receipt.details["provider_ms"] = round(seconds * 1000, 1)
        if answer.usage:
            _count(receipt, answer.usage, target)
        elif request.wire.billed:
            _estimate(receipt, grant, worst, _written(f"{answer.text}{answer.reasoning}{answer.calls or ''}", seconds))
        if answer.finish == "length" and limit and limit != target.max_output and not call.exiting:
            call.outlet.headers["x-rienda-stop"], stop = "cost", grant.last_money
            if answer.calls:
                answer.edit([])
        checkpoint = self._checkpoint(call, answer)
        if checkpoint and answer.usage:
            checkpoint.model, checkpoint.tokens = target.model, answer.usage.input + answer.usage.output
            checkpoint.size, checkpoint.frame_digest = len(body), worst.frame_digest
        return await self._settle(call, claim, grant, answer, checkpoint, stop)

    def _checkpoint(self, call: ModelCall, answer: Answer) -> Checkpoint | None:
        if not call.request.wire.generates:
            return None
        history = call.history
        return Checkpoint(
            call.ref.id,
            length=len(history.nodes),
            billed_digest=history.tip.billed_digest,
            called_tools=bool(answer.calls) and not call.exiting,
            notes=call.notes,
        )

    async def _settle(
        self,
        call: ModelCall,
        claim: Claim,
        grant: Grant,
        answer: Answer,
        checkpoint: Checkpoint | None,
        stop: Stop | None = None,
    ) -> Answer:
        receipt = claim.receipt
        receipt.status, receipt.http_status = "ok", 200
        if call.exiting:
            answer, receipt.stop = closing_answer(call.exiting, answer), call.exiting.reason
            receipt.details["closing"] = True
            if call.ready:
                receipt.status = status_of(call.exiting)
        if grant.tool_calls_left and len(answer.calls) > grant.tool_calls_left:
            answer.edit(answer.calls[: grant.tool_calls_left])
        if answer.body is None and not answer.id:  # its id may be an anchor, so it can't wait for the wire to make one
            answer.id = call.request.wire.new_id()
        settlement = self._settlement(call, receipt, stop)
        settlement.proposals = [self._proposal(call, each) for each in answer.calls]
        if checkpoint:
            if call.note_answer:
                call.note_answer(answer)
            settlement.anchors, settlement.checkpoint = anchors.left_by(call, answer), checkpoint
        settled = await self._cashier.settle(settlement, call, answer)
        if settled and settled.stop:
            raise Stopped(settled.stop)
        if settled and settled.allowed_calls < len(answer.calls):
            answer.edit(answer.calls[: settled.allowed_calls])
        return answer

    def _proposal(self, call: ModelCall, proposed: ToolCall) -> Proposal:
        """Its hash is of the arguments as the agent gets them, which is how the SDK will see them."""
        rewriter = call.outlet.rewriter
        arguments = rewriter.arguments(proposed.arguments) if rewriter else proposed.arguments
        return Proposal(proposed.id, proposed.name, self._secret.hash_call(proposed.name, arguments), self._now())

    async def _settle_failure(
        self, call: ModelCall, claim: Claim, grant: Grant, worst: WorstCase, error: BaseException, seconds: float
    ) -> None:
        receipt, stop = claim.receipt, error.stop if isinstance(error, Stopped) else None
        if isinstance(error, Refusal):
            receipt.error, receipt.http_status = error.code, error.status
        else:
            receipt.error = "cancelled" if isinstance(error, asyncio.CancelledError) else "rienda_error"
        timed_out = receipt.error in ("provider_timeout", "rienda_deadline")
        receipt.status = "timeout" if timed_out else status_of(stop) if stop else "error"
        if not isinstance(error, ProviderError) or error.accepted:
            # Of an answer that isn't streamed we saw nothing, so all of it may have been written.
            seen = "".join(call.attempt.produced) if call.attempt else ""
            _estimate(receipt, grant, worst, _written(seen, seconds) + UNSEEN_OUTPUT_TOKENS if seen else grant.tokens)
        await self._cashier.settle(self._settlement(call, receipt, stop), call)

    def _settlement(self, call: ModelCall, receipt: Receipt, stop: Stop | None) -> Settlement:
        receipt.duration_ms = round((self._now() - receipt.at) * 1000, 1)
        call.attempts += 1
        call.cost += receipt.cost
        return Settlement(call.ref, receipt, stop=stop, results=call.new_results(), observed=call.observed)


def _limit_to_send(call: ModelCall, target: Target, tokens: int) -> int | None:
    """None if the provider will stop there by itself, or if output is free."""
    natural = call.request.max_output or (None if target.limit_is_unproven else target.max_output)
    binding = call.exiting or (target.price.rates(0).output and not call.ref.observe)
    return tokens if tokens and binding and tokens != natural else None


def _count(receipt: Receipt, usage: Usage, target: Target) -> None:
    receipt.cost = target.price.cost(usage)
    receipt.input_tokens, receipt.cached_tokens = usage.input, usage.cache_read
    receipt.output_tokens, receipt.reasoning_tokens = usage.output, usage.reasoning


def _written(seen: str, seconds: float) -> int:
    """The most tokens that a model can have written, where the provider doesn't say."""
    return len(seen.encode()) + ceil(seconds * UNSEEN_TOKENS_A_SECOND)


def _estimate(receipt: Receipt, grant: Grant, worst: WorstCase, output_tokens: int) -> None:
    receipt.input_tokens, receipt.output_tokens = worst.input_tokens, min(output_tokens, grant.tokens)
    receipt.cost, receipt.estimated = min(worst.fixed + ceil(output_tokens * worst.per_token), grant.amount), True
