"""`/metrics`, for Prometheus. Where keys are needed any key will do, so that a scraper needn't be an admin."""

from rienda.core.outlet import Outlet
from rienda.gateway.exchange import Exchange
from rienda.telemetry.follower import Follower
from rienda.telemetry.metrics import CONTENT_TYPE, exposition

PATIENCE_S = 1


async def metrics(exchange: Exchange) -> None:
    await exchange.caller()
    follower = exchange.services.shared(Follower)
    await follower.catch_up_here(PATIENCE_S)
    body = exposition(await follower.rollups.counters(), await exchange.services.runs.all_stopped())
    await Outlet(exchange).whole(200, body, {"content-type": CONTENT_TYPE})
