"""What waits for a person: approvals, unknown outcomes and tickets."""

from typing import NamedTuple

from rienda.dashboard.render import Page
from rienda.dashboard.visit import Visit
from rienda.services import Services
from rienda.store.approvals import Approval, Approvals
from rienda.store.tickets import Ticket, Tickets
from rienda.store.unknowns import Unknown, Unknowns

SHOWN = 50  # of each kind


class Waiting(NamedTuple):
    approvals: list[Approval]
    unknowns: list[Unknown]
    tickets: list[Ticket]

    @property
    def total(self) -> int:
        return len(self.approvals) + len(self.unknowns) + len(self.tickets)


async def waiting(services: Services) -> Waiting:
    return Waiting(
        await services.shared(Approvals).pending(),
        await services.shared(Unknowns).open(),
        await Tickets(services.database).latest(),
    )


async def page(visit: Visit) -> Page:
    return Page("inbox", {"shown": SHOWN})
