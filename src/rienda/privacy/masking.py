"""The guard: masks a request, and restores its answer. If it can't, the call is refused."""

import asyncio
import logging
import math
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from hashlib import blake2s
from typing import TYPE_CHECKING, TypeVar

from msgspec import structs

from rienda.core.call import Answer, Caller, ModelCall, Proceed
from rienda.core.errors import Refusal, bad_request
from rienda.core.memo import Memo
from rienda.core.request import Request
from rienda.privacy import chains, engines
from rienda.privacy.masker import Masker
from rienda.privacy.memory import REMEMBERED_BYTES, Outcome, Pass
from rienda.privacy.restorer import Restorer, Shapes, strays_in
from rienda.privacy.values import Values
from rienda.services import Services
from rienda.wire.rewriting import TextRewriter
from rienda.wire.splice import spliced, unstreamed
from rienda.wire.texts import Parts

if TYPE_CHECKING:
    from rienda.privacy.detector import Detector

T = TypeVar("T")

THREADS = 4
WARM_UP_AFTER_S = 0.2  # by when the gateway is listening
SECOND_CHANCE = (
    "Your last answer was discarded, because a tool call in it had {strays}, which stands for nothing in this "
    "conversation. Answer again. Copy placeholders exactly as they appear above, and never make one up."
)
_NO_RETRY = {"x-should-retry": "false"}

log = logging.getLogger("rienda")
_shapes = lru_cache(256)(Shapes)


class Unmasking(TextRewriter):
    def __init__(self, restorer: Restorer) -> None:
        super().__init__(restorer.flow)
        self.arguments = restorer.arguments


class Masking:
    def __init__(self, services: Services) -> None:
        self._settings, self._secret = services.policy.pii, services.secret.derive("placeholders")
        self._memo: Memo[int, Outcome] = Memo(REMEMBERED_BYTES)
        # Threads of its own, so that large prompts never take those that the stores need. They end with it.
        self._threads = ThreadPoolExecutor(THREADS, "rienda-masking")
        load = engines.prepare(services.policy)
        self._loading = cache(lambda: self._threads.submit(load))
        if services.warm_up:
            services.spawn(self._warm_up())
        self._loaded: Detector | None = None

    async def _warm_up(self) -> None:
        await asyncio.sleep(WARM_UP_AFTER_S)
        self._loading()

    async def detector(self) -> "Detector":
        """It is loaded in the background, so that the gateway starts at once."""
        if self._loaded is None:
            self._loaded = await asyncio.shield(asyncio.wrap_future(self._loading()))
        return self._loaded

    async def _apart(self, work: Callable[[], T]) -> T:
        try:
            done = self._threads.submit(work)
        except RuntimeError:  # the program is ending, and its last steps are still to be recorded
            return work()
        return await asyncio.wrap_future(done)

    async def mask(self, text: str) -> str:
        """For text that is kept or exported. What would block a request is redacted."""
        detector = await self.detector()
        masker = self.masker(detector)
        return masker.json(text) if len(text) <= detector.quick_bytes else await self._apart(lambda: masker.json(text))

    def masker(self, detector: "Detector") -> Masker:
        """With the placeholders of a caller who has no key."""
        return Masker(detector, self._key(Caller()), {}, blocking=False)

    def _key(self, caller: Caller) -> bytes:
        """One caller can't learn what another's placeholder stands for by trying values."""
        return blake2s(f"{caller.key}\0{caller.user}".encode(), key=self._secret).digest()

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        request, tip = call.request, call.history.tip
        if (tip.images or tip.files) and self._settings.attachments == "refuse":
            message = (
                "The request has an image or a file, which can't be checked for personal data (`pii.attachments`)."
            )
            raise Refusal(400, "rienda_attachment_refused", message, _NO_RETRY)
        detector, work = await self._mask_request(call)
        if counts := work.known.counts:
            call.details["masked"] = counts
            call.outlet.headers["x-rienda-masked"] = str(len(work.values))
        if not request.wire.generates:
            return await proceed(call)

        values, types = work.values, tuple(counts)
        if not detector.reversible.issuperset(types):
            values = {code: value for code, value in values.items() if value.type in detector.reversible}
        if values:
            restorer = Restorer(_shapes(types), values, work.known.has_escapes)
            call.outlet.rewriter = Unmasking(restorer)
        if work.values:
            chains.keep(call, work)
        masked = request.copy() if request.offers_tools else request
        answer = await proceed(call)
        return await self._restore_calls(call, proceed, masked, answer, values) if answer.calls else answer

    async def _mask_request(self, call: ModelCall) -> tuple["Detector", Pass]:
        try:
            detector, parts = self._loaded or await self.detector(), Parts(call.request)
            work = Pass(detector, self._memo, self._key(call.caller), parts.all)
            if call.request.previous_id:
                chains.inherit(call, work, detector.entities)
            if not work.advance(detector.quick_bytes):
                await self._apart(lambda: work.advance(math.inf))
            parts.replace(work.edited)
        except Refusal:
            raise
        except RecursionError:
            raise bad_request("The request's JSON is nested too deep to be checked for personal data.") from None
        except Exception as error:
            # An error's own words may quote the text.
            log.error(
                "Masking failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            )
            message = "Rienda could not check the request for personal data, so it was not sent. Its log has the cause."
            raise Refusal(500, "rienda_masking_failed", message, _NO_RETRY) from None
        return detector, work

    async def _restore_calls(
        self, call: ModelCall, proceed: Proceed, masked: Request, answer: Answer, values: Values
    ) -> Answer:
        # A shadow copy comes already masked, and no agent acts on its answer.
        if "shadow" not in call.details and (strays := self._strays(masked, answer, values)):
            begun = call.outlet.spoken
            call.request, call.ready = unstreamed(masked) if begun else masked.copy(), None
            call.request.items.append(masked.wire.text_item("user", SECOND_CHANCE.format(strays=", ".join(strays[:5]))))
            second = await proceed(call)
            if strays := self._strays(masked, second, values):
                message = f"Twice the model wrote a tool call with a placeholder that stands for nothing ({strays[0]})."
                raise Refusal(502, "rienda_unknown_placeholder", message, _NO_RETRY)
            call.request, answer = masked, spliced(masked, answer, second) if begun else second
        if values and (rewriter := call.outlet.rewriter):
            calls = [structs.replace(each, arguments=rewriter.arguments(each.arguments)) for each in answer.calls]
            if calls != list(answer.calls):
                answer.edit(calls)
        return answer

    def _strays(self, masked: Request, answer: Answer, values: Values) -> list[str]:
        def was_sent(text: str) -> bool:
            return text.encode() in masked.wire.encode(masked, masked.model)

        assert self._loaded
        return [
            stray
            for each in answer.calls
            for stray in strays_in(each.arguments, self._loaded.reversible, values, was_sent)
        ]
