"""The dashboard's routes, and who may use each."""

import asyncio
from collections.abc import Awaitable, Callable

from rienda.core.errors import Refusal, SetupError
from rienda.dashboard import actions, inbox, overview, reports, runs
from rienda.dashboard.render import Page, assets, render
from rienda.dashboard.visit import Visit, identity_of
from rienda.gateway.exchange import Exchange
from rienda.store.passes import Passes
from rienda.telemetry.follower import Follower

PATIENCE_S = 0.05
SIGN_IN = "/dashboard/sign-in"

PAGES: dict[str, Callable[[Visit], Awaitable[Page | None]]] = {
    "/": overview.page,
    "/dashboard/": overview.page,
    "/dashboard/runs": runs.list_page,
    "/dashboard/run": runs.run_page,
    "/dashboard/inbox": inbox.page,
    "/dashboard/reports": reports.report_page,
    "/dashboard/breakeven": reports.breakeven_page,
}


async def route(exchange: Exchange) -> None:
    if exchange.doorkeeper.confined_to:  # this gateway's address is known only to an agent
        raise Refusal(404, "unknown_route", "The dashboard is served by `rienda serve`.")
    visit = Visit.of(exchange)
    try:
        page = await _answer(visit, exchange.path, exchange.scope["method"] == "POST")
    except Refusal as refusal:
        template = "sign_in" if refusal.status == 401 else "problem"
        page = Page(template, {"problem": refusal.message}, refusal.status)
    except SetupError as error:
        page = Page("problem", {"problem": str(error)}, 500)
    if page:
        facts = {"visit": visit, "now": visit.services.now(), "waiting": None, "notice": "", "behind": False}
        # A template is compiled on first use, and a long timeline takes a while: neither may hold up calls.
        html = await asyncio.to_thread(render, page.template, facts | page.facts)
        await visit.respond(html, "text/html; charset=utf-8", page.status)


async def _answer(visit: Visit, path: str, posted: bool) -> Page | None:
    if asset := assets().get(path.removeprefix("/dashboard/static/")):
        await visit.respond(asset.body, asset.kind, cache_control="max-age=31536000, immutable")
        return None
    if path == SIGN_IN:
        return await _sign_in(visit, posted)
    await visit.identify()
    if not visit.admin and (posted or visit.exchange.doorkeeper.needs_key):
        if visit.key:
            raise Refusal(403, "not_an_admin", f"Key {visit.key} is not an admin's.")
        raise Refusal(401, "not_an_admin", "Only an admin can do that." if posted else "")
    if posted:
        await actions.act(visit, path.removeprefix("/dashboard/"))
        return None
    if path not in PAGES:
        raise Refusal(404, "unknown_route", "There is no such page.")
    current = await visit.services.shared(Follower).catch_up(PATIENCE_S)
    if page := await PAGES[path](visit):
        page.facts.update(behind=not current, notice=actions.NOTICES.get(visit.query.get("done", ""), ""))
        if "waiting" not in page.facts:
            page.facts["waiting"] = await inbox.waiting(visit.services)
    return page


async def _sign_in(visit: Visit, posted: bool) -> Page | None:
    services, passes, identity = visit.services, visit.services.store(Passes), ""
    if posted:
        key = await services.keys.find((await visit.form()).get("key", "").strip())
        if not key or not key.admin:
            raise Refusal(401, "not_an_admin", "That is not an admin's key, or it has been revoked.")
        identity = identity_of(key)
    elif "token" not in visit.query or visit.exchange.scope["method"] == "HEAD":
        return Page("sign_in", {"problem": ""})
    elif not await passes.use_up("link", visit.query["token"], services.now()):
        await visit.identify()
        if not visit.admin:
            raise Refusal(401, "link_used", "That link has been used, or has expired.")
        await visit.redirect("/")
        return None
    await visit.redirect("/", session=await passes.issue("session", services.now(), identity))
    return None
