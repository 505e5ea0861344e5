"""The dashboard: pages that the gateway renders itself. Nothing of it is loaded until someone opens it."""

from typing import TYPE_CHECKING

from rienda.policy import Policy
from rienda.services import Services
from rienda.store.passes import Passes

if TYPE_CHECKING:
    from rienda.gateway.exchange import Exchange


async def handle(exchange: "Exchange") -> None:
    from rienda.dashboard.routes import route

    await route(exchange)


async def sign_in_link(services: Services, url: str) -> str:
    """A link that makes one browser an admin's, once."""
    return f"{url}/dashboard/sign-in?token={await services.store(Passes).issue('link', services.now())}"


def prompt_files(policy: Policy) -> list[str]:
    """For the monthly report. Only a door may bring two capabilities together."""
    from rienda.prompts.library import Library

    return [prompt.name for prompt in Library.of(policy).all()]
