"""Tells people of an outage: a ticket, and an alert."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from rienda.alerts import Alerts
from rienda.core.call import Target
from rienda.core.errors import ProviderError, Refusal
from rienda.guards.fallback.attempts import BREAKER_OPEN
from rienda.services import Services
from rienda.store.tickets import Tickets

REMIND_AFTER_S = 3600

# An error's own message may quote the request, so a ticket is worded from its code.
_FAULTS = {
    "provider_status": "answered {status}",
    "provider_unreachable": "could not be reached",
    "provider_timeout": "timed out",
    "provider_cut_off": "broke off its answer",
    "provider_malformed": "sent an answer that could not be read",
    "provider_redirect": "answered with a redirect",
    BREAKER_OPEN: "keeps failing",
}

log = logging.getLogger("rienda")


class Failure(NamedTuple):
    target: Target
    error: ProviderError

    def __str__(self) -> str:
        fault = _FAULTS.get(self.error.code, "reported an error").format(status=self.error.status)
        return f"{self.target.model} at {self.target.provider} {fault}"


class Reports:
    def __init__(self, services: Services, alerts: Alerts) -> None:
        self._tickets, self._alerts, self._now = Tickets(services.database), alerts, services.now

    async def outage(self, failures: Sequence[Failure]) -> None:
        """For each call that no model answered."""
        first, reason = failures[0].target, "; ".join(map(str, failures))
        try:
            ticket = await self._tickets.record(first.model, first.provider, reason, self._now())
        except Refusal as error:  # the caller's answer doesn't depend on it
            log.warning("Could not record an outage (%s): %s", reason, error)
        else:
            text = f"Rienda ticket {ticket.id}: no model answered. {ticket.reason}."
            self._alerts.send(f"ticket:{ticket.id}", text, ticket.public())

    def standing_in(self, down: Target, stand_in: Target) -> None:
        """Callers notice nothing, so without this a fallback could serve for days unseen."""
        text = f"Rienda: {down.model} at {down.provider} keeps failing. {stand_in.model} is answering in its place."
        facts = {"model": down.model, "provider": down.provider, "fallback": stand_in.model}
        self._alerts.send(f"fallback:{down.provider}:{down.model}", text, facts, REMIND_AFTER_S)
