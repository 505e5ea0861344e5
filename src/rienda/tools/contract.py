"""The terms on which a tool runs."""

from msgspec import Struct

from rienda.core.money import Nano, nano
from rienda.policy.tools import Tool

DEFAULT_TIMEOUT_MS = 60_000
ATTEMPTS_WITHOUT_SIDE_EFFECTS = 3

UNDECLARED = Tool()


class Contract(Struct, frozen=True):
    timeout_s: float
    max_attempts: int
    side_effects: bool
    approval: bool
    cost: Nano  # of each attempt


def contract_of(declared: Tool, own: Tool = UNDECLARED) -> Contract:
    """What the policy declares overrides what the tool says of itself."""
    stated = {
        name: value
        for tool in (own, declared)
        for name in Tool.__struct_fields__
        if (value := getattr(tool, name)) is not None
    }
    side_effects = stated.get("side_effects", True)
    return Contract(
        stated.get("timeout_ms", DEFAULT_TIMEOUT_MS) / 1000,
        stated.get("max_attempts", 1 if side_effects else ATTEMPTS_WITHOUT_SIDE_EFFECTS),
        side_effects,
        stated.get("approval", False),
        nano(stated.get("cost", 0)),
    )
