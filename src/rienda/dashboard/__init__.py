"""The dashboard: pages that the gateway renders itself. Nothing of it is loaded until someone opens it."""

from rienda.services import Services
from rienda.store.passes import Passes


async def sign_in_link(services: Services, url: str) -> str:
    """A link that makes one browser an admin's, once."""
    return f"{url}/dashboard/sign-in?token={await Passes(services.database).issue('link', services.now())}"
