"""The four tiers: the model asked for, its fallbacks, the outage rules, and the outage message."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rienda.alerts import Alerts
from rienda.core.call import Answer, ModelCall, Proceed, Target
from rienda.core.errors import ProviderError, Reason, Refusal, Stopped
from rienda.guards.fallback import continuity
from rienda.guards.fallback.attempts import BREAKER_OPEN, Attempts, is_passing, time_left
from rienda.guards.fallback.models import Models
from rienda.guards.fallback.reports import Failure, Reports
from rienda.services import Services
from rienda.wire.handover import fitted_to

if TYPE_CHECKING:
    from rienda.guards.fallback.rules import Match, Rules

TIME_SHARE = 2 / 3  # of the time to the deadline, for a model that has another behind it
SHARE_BEFORE_TEXT = 0.8  # and for one that has only a rule or the message, which need little time


def _enter(call: ModelCall, tier: int) -> None:
    call.details["tier"], call.outlet.headers["x-rienda-tier"] = tier, str(tier)


def _leave(call: ModelCall) -> None:
    call.details.pop("tier", None)
    call.outlet.headers.pop("x-rienda-tier", None)


def _opens_a_timed_run(call: ModelCall) -> bool:
    """Such a call gets no closing answer at its deadline. A later one does, and may be slow only for starting late."""
    run, ref = call.run, call.ref
    limits = run.limits if run else (ref.limits or ref.defaults).over(ref.defaults)
    return limits.deadline_ms is not None and not (run and run.has_called)


class Tiers:
    def __init__(self, services: Services, rules: "Rules | None", alerts: Alerts) -> None:
        self.now, self.catalog, self.rules = services.now, services.catalog, rules
        self.attempts, self.reports = Attempts(services), Reports(services, alerts)
        self.message, self.models = services.policy.outage.message, Models(services)

    async def __call__(self, call: ModelCall, proceed: Proceed) -> Answer:
        if call.exiting:  # a second pass starts from the top
            _leave(call)
            if model := call.details.pop("in_place_of", None):
                await self.catalog.aim(call, model)
        kept_by = continuity.resume(call)
        if call.ready:
            if call.exiting:
                call.ready = continuity.own_answer(call, call.ready.text)
            return await proceed(call)
        request, asked = call.request, call.target or await self.catalog.aim(call)
        _enter(call, 1)
        try:
            # What lies below tier 1 is looked up only once it is needed, so a healthy call pays nothing for it.
            began, error = self.now(), None
            has_text = bool(self.message or self.rules)
            if not (kept_by or self.attempts.health(asked).is_open or (has_text and _opens_a_timed_run(call))):
                has_fallback = bool(self.models.fallback_names(call, asked))
                call.time_share = TIME_SHARE if has_fallback and not continuity.is_bound(call) else 1
                try:
                    if has_fallback or has_text:
                        return await self.attempts.first(call, proceed, asked)
                    return await proceed(call)
                except ProviderError as failure:
                    error = failure
            return await _Descent(self, call, proceed, asked, kept_by).go(error, began)
        except Refusal:
            _leave(call)
            raise
        finally:
            call.request = request


class _Descent:
    """One call's way down the tiers."""

    def __init__(self, tiers: Tiers, call: ModelCall, proceed: Proceed, asked: Target, kept_by: str | None) -> None:
        self._tiers, self._call, self._proceed, self._asked, self._kept_by = tiers, call, proceed, asked, kept_by
        self._request = request = call.request
        self._takes_text = not (request.needs_structure or request.audio or call.exiting)
        self._matches: Sequence[Match] | None = None
        self._failures: list[Failure] = []
        self._unaffordable: Stopped | None = None
        self._retried = False

    async def go(self, error: ProviderError | None, began: float) -> Answer:
        """`error` is that of the first attempt, if it has been made."""
        call = self._call
        models = await self._tiers.models.in_order(call, self._asked, self._kept_by)
        try:
            if answer := await self._ask_models(models, error, began):
                return answer
            tier, text = await self._text()
            if not text and not self._unaffordable and self._failures[-1].error.code == BREAKER_OPEN:
                # It was passed over for a rule that then found nothing, so it has no next tier after all.
                self._failures.pop()
                self._takes_text = False
                if answer := await self._ask_models(models[-1:], None, self._tiers.now()):
                    return answer
        except Stopped as stopped:
            if stopped.stop.reason in (Reason.COST, Reason.DEADLINE):  # nothing was left for the next model
                await self._report()
            raise
        self._return_to_asked()
        await self._report(rate_limits_too=bool(text))
        if not text:
            raise self._unaffordable or self._error(had_fallback=len(models) > 1)
        _enter(call, tier)
        call.ready = continuity.own_answer(call, text)
        return await self._proceed(call)

    def _return_to_asked(self) -> None:
        call = self._call
        call.request, call.target = self._request, self._asked
        call.details.pop("in_place_of", None)
        continuity.note_provider(call, self._kept_by)

    async def _report(self, rate_limits_too: bool = False) -> None:
        """A rate limit that the client is left to wait out is no outage."""
        if not self._call.exiting and any(rate_limits_too or each.error.status != 429 for each in self._failures):
            await self._tiers.reports.outage(self._failures)

    async def _ask_models(self, models: list[Target], error: ProviderError | None, began: float) -> Answer | None:
        call = self._call
        for model in models:
            try:
                answer = await self._ask(model, model is models[-1], error, began)
            except ProviderError as failure:
                if model is models[0] and not self._failures and not is_passing(failure):  # the caller's own fault
                    raise
                self._failures.append(Failure(model, failure))
                if call.outlet.spoken:
                    self._unaffordable = None
                    return None
            except Stopped as stopped:
                if stopped.stop.reason is not Reason.COST or not (error or self._failures):
                    raise
                self._unaffordable = stopped  # a cheaper model may still fit, and text is free
                self._failures += [Failure(model, error)] if error else []
            else:
                if self._failures and self._tiers.attempts.health(models[0]).is_open:
                    self._tiers.reports.standing_in(models[0], model)
                return answer
            error, began = None, self._tiers.now()
        return None

    async def _ask(self, model: Target, last: bool, error: ProviderError | None, began: float) -> Answer:
        """A model with no tier below it gets exactly one attempt: the client's own back-off does the rest."""
        call, proceed, attempts, stands_in = self._call, self._proceed, self._tiers.attempts, model is not self._asked
        call.time_share = await self._last_share(error) if last else TIME_SHARE
        if stands_in:
            await self._tiers.catalog.aim(call, model.model)
            call.request = fitted_to(self._request, model)
            call.details["in_place_of"] = self._asked.model
            _enter(call, 2)
        continuity.note_provider(call, model.provider if model.provider != self._asked.provider else None)
        if not error:
            if attempts.health(model).is_open and (not last or await self._has_text()):
                return await attempts.probe(call, proceed, model)
            try:
                return await attempts.first(call, proceed, model)
            except ProviderError as failure:
                error = failure
        if last and not await self._has_text():
            raise error
        made = call.attempts
        try:
            return await attempts.again(call, proceed, model, error, began)
        finally:
            self._retried |= call.attempts > made

    async def _last_share(self, error: ProviderError | None) -> float:
        suspect = error or self._failures or _opens_a_timed_run(self._call)
        return SHARE_BEFORE_TEXT if suspect and await self._has_text() else 1

    async def _matching_rules(self) -> Sequence["Match"]:
        if self._matches is None:
            rules, call = self._tiers.rules, self._call
            self._matches = await rules.matching(call.history.last_user_text(), call.caller) if rules else ()
        return self._matches

    async def _has_text(self) -> bool:
        if not self._takes_text or self._call.outlet.spoken:
            return False
        return bool(self._tiers.message or await self._matching_rules())

    async def _text(self) -> tuple[int, str | None]:
        if not await self._has_text():
            return 4, None
        for match in await self._matching_rules():
            if text := await match.answer(time_left(self._call, self._tiers.now())):
                return 3, text
        return 4, self._tiers.message

    def _error(self, had_fallback: bool) -> ProviderError:
        """The error of the first model that was really asked, or of the one whose stream broke."""
        errors = [failure.error for failure in self._failures]
        real = [error for error in errors if error.code != BREAKER_OPEN] or errors
        error = errors[-1] if self._call.outlet.spoken else real[0]
        if self._retried or (had_fallback and error.status != 429):
            error.headers["x-should-retry"] = "false"  # or the client's retries would multiply ours
        return error
