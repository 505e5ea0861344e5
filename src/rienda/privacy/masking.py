"""The guard: masks a request, and restores its answer. If it can't, the call is refused."""

import asyncio
import logging
import math
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from hashlib import blake2s
from typing import TYPE_CHECKING, TypeVar

from rienda.core.call import Answer, ModelCall, Proceed
from rienda.core.errors import Refusal, bad_request
from rienda.core.memo import Memo
from rienda.privacy import chains, engines, tool_calls
from rienda.privacy.masker import Masker
from rienda.privacy.memory import REMEMBERED_BYTES, Outcome, Pass, TooMuchToRead
from rienda.privacy.restorer import Restorer, Shapes
from rienda.services import Services
from rienda.wire.rewriting import TextRewriter

if TYPE_CHECKING:
    from rienda.privacy.detector import Detector

T = TypeVar("T")

THREADS = 4
REMEMBERED_KEYS = 1024
WARM_UP_AFTER_S = 0.2  # by when the gateway is listening
ATTACHMENT_REFUSED = "The request has an image or a file, which can't be checked for personal data (`pii.attachments`)."
_NO_RETRY = {"x-should-retry": "false"}

log = logging.getLogger("rienda")
_shapes = lru_cache(256)(Shapes)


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
        self._key = lru_cache(REMEMBERED_KEYS)(self._derive_key)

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
        return Masker(detector, self._key("", ""))

    def _derive_key(self, key_name: str, user: str) -> bytes:
        """One caller can't learn what another's placeholder stands for by trying values."""
        return blake2s(f"{key_name}\0{user}".encode(), key=self._secret).digest()

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        request = call.request
        if self._settings.attachments == "refuse" and (call.history.tip.images or call.history.tip.files):
            raise Refusal(400, "rienda_attachment_refused", ATTACHMENT_REFUSED, _NO_RETRY)
        try:
            detector = self._loaded or await self.detector()
            try:
                work = self._mask_request(call, detector, detector.quick_bytes)
            except TooMuchToRead:
                work = await self._apart(partial(self._mask_request, call, detector, math.inf))
        except Exception as error:
            raise _refusal_for(error) from None
        if work.values:
            _account_for(call, work)
        masked = request.copy() if request.offers_tools else request
        answer = await proceed(call)
        for each in answer.calls:
            if tool_calls.may_hold_placeholder(each.arguments):
                return await tool_calls.restore(call, proceed, masked, work, answer)
        return answer

    def _mask_request(self, call: ModelCall, detector: "Detector", allowance: float) -> Pass:
        work = Pass(detector, self._key(call.caller.key, call.caller.user), self._memo, allowance)
        if call.request.previous_id:
            chains.inherit(call, work)
        work.mask(call.request, call.history.nodes)
        return work


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RecursionError):
        return bad_request("The request's JSON is nested too deep to be checked for personal data.")
    # An error's own words may quote the text.
    log.error("Masking failed with %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    message = "Rienda could not check the request for personal data, so it was not sent. Its log has the cause."
    return Refusal(500, "rienda_masking_failed", message, _NO_RETRY)


def _account_for(call: ModelCall, work: Pass) -> None:
    """Refuses a blocked value, counts the others, and sees to it that they are restored."""
    detector, counts, values = work.detector, work.known.counts, work.values
    if blocked := min(detector.blocked.intersection(counts), default=""):
        message = f"The request holds a value of the type {blocked}, which may not be sent (`pii.entities.{blocked}`)."
        raise Refusal(400, "rienda_pii_blocked", message, _NO_RETRY)
    call.details["masked"] = counts
    call.outlet.headers["x-rienda-masked"] = str(len(values))
    if not call.request.wire.generates:
        return
    chains.keep(call, work)
    if not detector.reversible.issuperset(counts):
        values = {code: value for code, value in values.items() if value.type in detector.reversible}
    if values:
        call.outlet.rewriter = TextRewriter(Restorer(_shapes(tuple(counts)), values, work.known.has_escapes))
