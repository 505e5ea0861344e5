"""Tool contracts and approvals."""

from rienda.core import extras
from rienda.core.call import Guard
from rienda.policy import Policy
from rienda.services import Services

PRUNE_EVERY_S = 600

_ANYTHING_KEPT = "select 1 from effects union all select 1 from unknowns union all select 1 from approvals limit 1"


def guard(services: Services) -> Guard | None:
    if services.policy.mcp_servers:
        extras.require("mcp", "mcp")
    services.every(PRUNE_EVERY_S, lambda: _prune(services), first_after=5)
    if gated := frozenset(name for name, tool in services.policy.tools.items() if tool.approval):
        from rienda.tools.gate import Gate

        return Gate(services, gated)
    return None


async def _prune(services: Services) -> None:
    if not services.state and not await services.database.read_ledger(_ANYTHING_KEPT):
        return  # and the cipher need not be loaded
    from rienda.store.approvals import Approvals
    from rienda.store.unknowns import Unknowns

    await services.shared(Approvals).prune()
    await services.shared(Unknowns).prune()


def check(policy: Policy) -> list[str]:
    lines = []
    if policy.mcp_servers:
        extras.require("mcp", "mcp")
        lines.append(f"MCP: /mcp fronts {', '.join(policy.mcp_servers)}.")
    if gated := [name for name, tool in policy.tools.items() if tool.approval]:
        lines.append(
            f"Approvals: a call to {', '.join(gated)} waits {policy.approvals.timeout_ms / 1000:g} s for a person."
        )
    if policy.tools:
        lines.append(
            "Tools: the gateway alone enforces counts, approvals and loops. "
            "Timeouts, retries and `unknown` need the SDK or MCP."
        )
    return lines
