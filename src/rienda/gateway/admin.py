"""The JSON API under /admin/, for admin keys: what the CLI does for approvals, unknown outcomes and runs."""

import msgspec

from rienda.core.errors import Refusal, bad_request
from rienda.core.money import nano
from rienda.gateway.exchange import Exchange
from rienda.policy.section import Dollars
from rienda.store.approvals import Approvals
from rienda.store.unknowns import Unknowns


class RunOptions(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None  # whose run, if several keys have one of that name
    add_cost: Dollars = 0


async def handle(exchange: Exchange) -> None:
    caller, services = await exchange.caller(), exchange.services
    if not caller.admin:
        raise Refusal(403 if caller.key else 401, "admin_only", "This needs a Rienda key made with --admin.")
    approvals, unknowns = services.shared(Approvals), services.shared(Unknowns)
    document: object
    match exchange.scope["method"], *exchange.path.strip("/").split("/")[1:]:
        case "GET", "approvals":
            document = {"approvals": [each.public() for each in await approvals.pending()]}
        case "POST", "approvals", approval_id, "approve" | "deny" as verb:
            approval = await approvals.decide(approval_id, verb == "approve", by=caller.key)
            document = approval.public() | {"approved": verb == "approve"}
        case "GET", "unknowns":
            document = {"unknowns": [each.public() for each in await unknowns.open()]}
        case "POST", "unknowns", unknown_id, "happened" | "did-not" as verb:
            unknown = await unknowns.resolve(unknown_id, verb == "happened", by=caller.key)
            document = unknown.public() | {"happened": unknown.happened}
        case "POST", "runs", run_id, "stop" | "resume" as verb:
            document = await _control(exchange, run_id, verb, caller.key)
        case _:
            raise Refusal(404, "unknown_route", f"There is no {exchange.scope['method']} {exchange.path[:200]}.")
    await exchange.json(document)


async def _control(exchange: Exchange, run_id: str, verb: str, by: str) -> object:
    services = exchange.services
    try:
        options = msgspec.json.decode(await exchange.body() or b"{}", type=RunOptions)
    except msgspec.DecodeError as error:
        raise bad_request(f"The body can't be read: {error}.") from None
    found = [run for run in await services.runs.named(run_id) if options.key in (None, run.owner)]
    if not found:
        raise Refusal(404, "run_not_found", f"There is no run named {run_id[:200]}.")
    if len(found) > 1:
        raise Refusal(409, "ambiguous_run", "Several keys have a run of that name. Choose one with `key` in the body.")
    (run,) = found
    if verb == "stop":
        await services.runs.stop(run)
    elif run.owner == by:
        raise Refusal(403, "own_run", f"This run is key {by}'s own, so that key can't resume it.")
    else:
        await services.runs.resume(run, nano(options.add_cost))
    return (await services.ledger.run(run.key) or run).public(services.now())
