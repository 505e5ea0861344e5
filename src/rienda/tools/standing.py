"""How a run stands, read without holding anything: for whoever waits, or chooses the next step."""

from collections.abc import Sequence
from typing import NamedTuple

from rienda.core import limits
from rienda.core.errors import Reason, Stop
from rienda.core.money import show_money
from rienda.core.run import Day, Run, RunRef, run_key
from rienda.services import Services


class Standing(NamedTuple):
    chain: list[Run]  # the run, then its ancestors
    stop: Stop | None  # an operator's, the deadline's, or one that stands until a person lifts it


async def chain_of(services: Services, ref: RunRef) -> list[Run]:
    chain = [await services.ledger.run(ref.key) or await services.ledger.open(ref)]
    while chain[-1].parent and (parent := await services.ledger.run(run_key(ref.owner, chain[-1].parent))):
        chain.append(parent)
    return chain


async def standing(services: Services, ref: RunRef) -> Standing:
    chain = await chain_of(services, ref)
    stop = await services.ledger.halted([run.key for run in chain])
    if not stop and not ref.observe:
        own = chain[0].stop
        stands = own and (chain[0].closed_by or own.reason in (Reason.LOOP, Reason.DENIED))
        stop = own if stands else limits.out_of_time(chain, False, services.now())
    return Standing(chain, stop)


async def obstacle(services: Services, ref: RunRef, tools: Sequence[str]) -> Stop | None:
    """What would keep every one of these tools from running now. A proposed call is counted already."""
    chain, stop = await standing(services, ref)
    proposed = any(each.awaits(tool) for run in chain for each in run.proposals for tool in tools)
    if stop or ref.observe or not tools:
        return stop
    for purse in limits.purses(chain, Day(ref.owner, 0), None, False):
        if purse.room <= 0 < purse.account.spent:
            return Stop(
                Reason.COST, f"the run has spent {show_money(purse.account.spent)} of its {show_money(purse.cap)}"
            )
    return None if proposed else limits.out_of_tool_calls(chain)
