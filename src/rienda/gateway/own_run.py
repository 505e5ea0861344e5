"""`POST /v1/run`: a caller tightens the limits of the run that it names, and reads what that has spent."""

import msgspec
from msgspec import Struct, structs

from rienda.core.errors import bad_request
from rienda.core.money import Nano
from rienda.core.run import Limits, Run
from rienda.gateway.exchange import Exchange
from rienda.policy.section import Count
from rienda.services import Services


class Left(Struct, forbid_unknown_fields=True):
    cost: Nano | None = None  # in all, at this gateway
    ms: Count | None = None  # from now
    tool_calls: Count | None = None
    steps: Count | None = None


class Asked(Struct, forbid_unknown_fields=True):
    ledger: str = ""
    runs: dict[str, Left] = {}


class Told(Struct):
    same_ledger: bool
    spent: dict[str, Nano]


def ledger_of(services: Services, key: str) -> str:
    """The same in two processes if a run's name means the same account to both."""
    home = "redis" if services.state else services.folder.resolve()
    return services.secret.hash(f"{home}\0{key}".encode())


async def handle(exchange: Exchange) -> None:
    caller, services = await exchange.caller(), exchange.services
    try:
        asked = msgspec.json.decode(await exchange.body(), type=Asked)
    except msgspec.DecodeError as error:
        raise bad_request(f"The body can't be read: {error}.") from None
    lineage = (caller.run_id, *caller.parents)
    if not caller.run_id or not asked.runs.keys() <= set(lineage):
        raise bad_request("`runs` may hold only the run that this request names, and its parents.")
    told = Told(asked.ledger == ledger_of(services, caller.key), {})
    for place, run_id in enumerate(() if told.same_ledger else lineage):
        if left := asked.runs.get(run_id):
            ref = services.run_ref(structs.replace(caller, run_id=run_id, parents=lineage[place + 1 :]))
            run = await services.ledger.open(ref)
            if (own := _tightened(run, left, services.now())) != (run.own_limits or Limits()):
                await services.ledger.open(structs.replace(ref, limits=own))
            told.spent[run_id] = run.spent
    await exchange.json(told)


def _tightened(run: Run, left: Left, now: float) -> Limits:
    deadline_ms = None if left.ms is None else round((now - run.started - run.extra_seconds) * 1000) + left.ms
    wanted = structs.asdict(Limits(left.cost, deadline_ms, left.tool_calls, left.steps))
    tighter = {
        name: max(limit, 0)
        for name, limit in wanted.items()
        if limit is not None and ((standing := getattr(run.limits, name)) is None or limit < standing)
    }
    return structs.replace(run.own_limits or Limits(), **tighter)
