"""Copies a share of live calls to a candidate. A live call pays for a coin toss and a place in a queue, no more."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from random import random
from typing import NamedTuple

from rienda.core.call import Answer, Caller, ModelCall, Proceed
from rienda.core.errors import ProviderError
from rienda.core.hashing import canonical
from rienda.core.money import nano
from rienda.core.outlet import Rewriter
from rienda.core.request import Request
from rienda.evals.texts import overlap, same, spoken
from rienda.evals.trial import Trials, Witness, only_cost
from rienda.policy.evals import Shadow
from rienda.policy.prompts import split_label
from rienda.services import Services
from rienda.store.shadow import Pair, ShadowPairs, Side, Texts
from rienda.wire import prompted

MAX_QUEUED_BYTES = 64 * 2**20
SAVE_SKIPS_EVERY_S = 1
JUDGED_CHARACTERS = 8000
JUDGED_MESSAGES = 20

log = logging.getLogger("rienda")


class Copy(NamedTuple):
    request: Request
    caller: Caller
    live: Witness
    restore: Rewriter | None  # the live call's
    size: int


class Shadowing:
    def __init__(self, services: Services) -> None:
        self._now, self._store = services.now, ShadowPairs(services.database)
        self._skips = Counter[tuple[str, str]]()
        self._lanes = {
            name: Lane(services, name, model.shadow, self._skips)
            for name, model in services.policy.models.items()
            if model.shadow
        }
        services.every(SAVE_SKIPS_EVERY_S, self._save_skips)
        services.closing.push_async_callback(self._save_skips)

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        lane = self._lanes.get(call.request.model)
        if not lane or random() >= lane.settings.share or not lane.wants(call):
            return await proceed(call)
        live = Witness("live")
        try:
            answer = await live.follow(call, proceed)
        except ProviderError as error:
            live.error = f"http_{error.status}"
            lane.offer(call, live)
            raise
        if call.details.get("tier", 1) != 1:
            live.error = "fell_back"
        if "x-rienda-stop" not in call.outlet.headers:  # an answer that the budget cut is no fair match
            lane.offer(call, live)
        return answer

    async def _save_skips(self) -> None:
        if counts := self._skips.copy():
            self._skips.clear()
            await self._store.add_skips(counts, self._now())


class Lane:
    """One model's candidate, with its queue and its budget."""

    def __init__(self, services: Services, model: str, settings: Shadow, skips: Counter[tuple[str, str]]) -> None:
        self.settings, self._services, self._model, self._skips = settings, services, model, skips
        self._trial, self._prompt = settings.trial(model), split_label(settings.prompt or "")
        self._trials, self._store = services.shared(Trials), ShadowPairs(services.database)
        self._queue: asyncio.Queue[Copy] = asyncio.Queue(settings.queue)
        self._queued_bytes = 0
        for _ in range(settings.concurrency):
            services.spawn(self._work())

    def wants(self, call: ModelCall) -> bool:
        if call.ready or call.exiting or not call.request.wire.generates:
            return False
        if self.settings.prompt:
            live, (name, version) = call.details.get("prompt", {}), self._prompt
            if live.get("name") != name or (live["version"] == version and not self.settings.model):
                return False
        return not self._queue.full() or self._skip("queue_full")

    def _skip(self, cause: str) -> bool:
        self._skips[self._trial, cause] += 1
        return False

    def offer(self, call: ModelCall, live: Witness) -> None:
        try:
            if cause := self._enqueue(call, live):
                self._skip(cause)
        except Exception:  # shadow traffic fails open
            log.exception("A call could not be shadowed")
            self._skip("rienda_error")

    def _enqueue(self, call: ModelCall, live: Witness) -> str:
        """Why not, if it can't be."""
        policy, candidate, masked = self._services.policy, self.settings.model, live.request
        assert masked
        protocol, size = masked.wire.name, len(call.attempt.body) if call.attempt else sum(map(len, masked.items))
        live.home = policy.provider_of(self._model, protocol) or ""
        if prompted.has_effects(masked):
            return "provider_side_effects"
        if candidate and protocol not in policy.protocols_of(candidate):
            return "protocol"
        if candidate and call.history.tip.signed and policy.provider_of(candidate, protocol) != live.home:
            return "signed_reasoning"
        if self._queue.full() or self._queued_bytes + size > MAX_QUEUED_BYTES:
            return "queue_full"

        # Another version of a prompt has to be rendered from the variables. The copy's own guards then mask it.
        request = prompted.quiet_copy(call.unrendered if self.settings.prompt and call.unrendered else masked)
        request.model = candidate or request.model
        if self.settings.prompt:
            prompted.name_prompt(request, self._prompt[0], self._prompt[1] or "")
        sent, daily = call.caller.headers, nano(self.settings.daily_cost)
        caller = Caller(
            f"(shadow of {self._model})",  # no real key's name can begin with a bracket
            daily_cost=daily,
            limits=only_cost(daily),
            headers={name: sent[name] for name in prompted.COPIED_HEADERS if name in sent},
            upstreams=call.caller.upstreams,
        )
        self._queued_bytes += size
        self._queue.put_nowait(Copy(request, caller, live, call.outlet.rewriter, size))
        return ""

    async def _work(self) -> None:
        while True:
            copy = await self._queue.get()
            try:
                await self._compare(copy)
            except Exception:
                log.exception("A shadow call failed inside Rienda")
                self._skip("rienda_error")
            self._queued_bytes -= copy.size
            del copy  # or its text would stay in memory until the next one

    async def _compare(self, copy: Copy) -> None:
        request, live, services = copy.request, copy.live, self._services
        shadow = Witness("shadow", live.home)
        try:
            async with asyncio.timeout(self.settings.timeout_ms / 1000):
                await self._trials.call(request.wire, request.wire.encode(request, request.model), copy.caller, shadow)
        except TimeoutError:
            shadow.error = "timeout"
        if shadow.error == "budget" or (shadow.may_pass and not shadow.attempts):  # ours, not the candidate's
            self._skip("budget")
            return

        sides = [Side(side.error, side.latency_ms, side.cost) for side in (live, shadow)]
        pair, texts = Pair(sides[0], sides[1], prompt_hash=shadow.prompt_hash), None
        if live.masked and not live.error and shadow.answer:
            # A copy of the masked request is answered in the live call's placeholders; a rendered one isn't.
            ours, theirs = (
                _said(live.masked, copy.restore if self.settings.prompt else None),
                _said(shadow.answer, None),
            )
            pair.agrees, pair.overlap = _agree(ours, theirs), overlap(" ".join(ours), " ".join(theirs))
            if self.settings.judge:
                texts = await self._texts(live, shadow)
        await self._store.add(self._trial, services.now(), pair, texts)

    async def _texts(self, *sides: Witness) -> Texts:
        texts = []
        for side in sides:
            assert side.request and side.masked
            answer = spoken(side.masked.text, side.masked.calls)
            # The model may have written personal data of its own.
            texts += [_conversation(side.request), (await self._services.mask(answer))[:JUDGED_CHARACTERS]]
        return texts[0], texts[1], texts[2], texts[3]


def _said(answer: Answer, rewriter: Rewriter | None) -> list[str]:
    """The text, then each tool call."""
    text, arguments = (rewriter.text, rewriter.arguments) if rewriter else (str, str)
    calls = [f"{call.name} {canonical(arguments(call.arguments)).decode()}" for call in answer.calls]
    return [text(answer.text), *sorted(calls)]


def _agree(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Where tools are called, the words around them don't count."""
    return ours[1:] == theirs[1:] and (len(ours) > 1 or same(ours[0], theirs[0]))


def _conversation(request: Request) -> str:
    """Its end, without system messages: a prompt must not be judged by its own instructions."""
    lines = []
    for message in map(request.wire.message, request.items[-JUDGED_MESSAGES:]):
        if message.role != "system":
            results = "\n".join([result.text for result in message.results])
            lines.append(f"{message.role}: {results}{spoken(message.text, message.calls)}")
    return "\n".join(lines)[-JUDGED_CHARACTERS:]
