"""What a listener notes of a booking at once, and the masked content that is made of it later."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from rienda.core.call import ModelCall
from rienda.core.cashier import Booked
from rienda.core.conversation import Message, ToolCall, ToolResult
from rienda.core.receipt import Receipt
from rienda.core.request import Answer, Wire
from rienda.core.run import Run
from rienda.core.text import as_text
from rienda.store.contents import Content, Passage, Said

MAX_TEXT = 32_000  # characters
MAX_STEP = 128_000
MAX_MESSAGES = 200
MASKED_BEYOND = 4000  # text is masked past the cut, so that the cut can't hide a value from the masker

Mask = Callable[[str], Awaitable[str]]


class Exchange(Struct):
    """The parts of a model call that are worth keeping. Guards go on to change the call and its answer."""

    wire: Wire
    asked: str
    served: str
    stream: bool
    max_output: int | None
    answer: Answer | None
    items: Sequence[Raw] = ()
    instructions: Raw | None = None
    embedded: str = ""


class Step(Struct):
    run: Run
    receipts: list[Receipt]  # the attempt's own comes last
    traceparent: str
    exchange: Exchange | None
    given: Mapping[str, Any]  # of a tool call or a search, unmasked
    size: int = 0


def note(booked: Booked, with_content: bool) -> Step:
    settled, call, given = booked.settled, booked.call, booked.content or {}
    if not call:
        size = sum([len(value) for value in given.values() if isinstance(value, str)])
        return Step(settled.run, settled.receipts, given.get("traceparent") or "", None, given, size)
    request, answer = call.request, booked.answer and msgspec.structs.replace(booked.answer, body=None)
    served = call.target.name if call.target else request.model
    exchange = Exchange(request.wire, request.model, served, request.stream, request.max_output, answer)
    if with_content:
        _note_prompt(exchange, call)
    size = sum(
        map(len, [*exchange.items, exchange.instructions or "", exchange.embedded, answer.text if answer else ""])
    )
    return Step(settled.run, settled.receipts, call.caller.headers.get("traceparent", ""), exchange, given, size)


def _note_prompt(exchange: Exchange, call: ModelCall) -> None:
    """Only the new messages: an agent resends the rest on every turn. A copy lets go of the request's body."""
    request = call.request
    asks_for_account = bool(call.exiting and not call.ready)
    new = min(len(call.history.nodes) - call.first_new + asks_for_account, MAX_MESSAGES)
    exchange.items = [item.copy() for item in request.items[-new:]] if new else []
    if request.wire.name == "embeddings":
        exchange.embedded = as_text(request.fields["input"])
    elif not call.checkpoint and (instructions := request.fields.get("system") or request.fields.get("instructions")):
        exchange.instructions = Raw(msgspec.json.encode({"role": "user", "content": instructions}))


class _Keeper:
    """Masks and shortens the texts of one step."""

    def __init__(self, mask: Mask) -> None:
        self._mask, self._room = mask, MAX_STEP

    async def text(self, value: object, masked: bool = False) -> str:
        text, limit = as_text(value), min(MAX_TEXT, self._room)
        kept = text[: limit + MASKED_BEYOND] if limit else ""
        if kept and not masked:
            kept = await self._mask(kept.encode(errors="replace").decode())
        self._room -= min(len(kept), limit)
        if len(text) <= limit:
            return kept
        # Masking may shorten the text, and bring the unsafe end within the limit.
        safe = len(kept) - MASKED_BEYOND if len(text) > limit + MASKED_BEYOND else limit
        return f"{kept[: max(min(limit, safe), 0)]}… [cut; {len(text):,} characters in all]"

    async def said(self, role: str, message: Message | Answer, masked: bool = False) -> Said:
        said = Said(role, await self.text(message.text, masked))
        said.calls = [ToolCall(each.id, each.name, await self.text(each.arguments, masked)) for each in message.calls]
        if isinstance(message, Answer):
            said.reasoning = await self.text(message.reasoning)
        else:
            said.results = [
                ToolResult(each.id, await self.text(each.text, masked), each.error) for each in message.results
            ]
        return said


async def contents_of(step: Step, mask: Mask) -> dict[str, Content]:
    """By receipt id."""
    keeper, receipt, given = _Keeper(mask), step.receipts[-1], step.given
    if step.exchange:
        return await _model_contents(step, step.exchange, keeper)
    if not given:
        return {}
    texts = {name: await keeper.text(given[name]) for name in ("arguments", "result", "query") if given.get(name)}
    passages = [
        Passage(str(each["id"]), each["source"], each["score"], await keeper.text(each["text"]))
        for each in given.get("results", ())
    ]
    return {receipt.id: Content((), None, passages=passages, **texts)}


async def _model_contents(step: Step, exchange: Exchange, keeper: _Keeper) -> dict[str, Content]:
    *tools, receipt = step.receipts
    masked = receipt.provider is not None  # what was sent is masked; a refusal may have come before that
    answer = await keeper.said("assistant", exchange.answer) if exchange.answer else None
    prompt = [Said("user", await keeper.text(exchange.embedded, masked))] if exchange.embedded else []
    for item in reversed(exchange.items):  # the newest has the first claim on the room
        message = exchange.wire.message(item)
        prompt.append(await keeper.said(message.role, message, masked))
    if exchange.instructions:
        prompt.append(await keeper.said("system", exchange.wire.message(exchange.instructions), masked))
    prompt.reverse()

    arguments = {call.id: call.arguments for said in prompt for call in said.calls}
    results = {result.id: result.text for said in prompt for result in said.results}
    while len(prompt) > 1 and prompt[0].role == "assistant":  # the last step's answer
        del prompt[0]
    return {receipt.id: Content(prompt, answer)} | {
        tool.id: Content(arguments=arguments.get(tool.call_id, ""), result=results.get(tool.call_id, ""))
        for tool in tools
    }
