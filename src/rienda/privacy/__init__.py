"""Reversible masking of personal data."""

from rienda.core.call import Guard
from rienda.policy import Policy
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    """Also sets `services.mask`."""
    if not services.policy.pii.enabled:
        return None
    from rienda.privacy.masking import Masking

    masking = services.shared(Masking)
    services.mask = masking.mask
    return masking


def check(policy: Policy) -> list[str]:
    if not policy.pii.enabled:
        return ["Masking is off: personal data reaches providers as it is."]
    from rienda.privacy.engines import prepare

    lines = [f"Masking: {', '.join(prepare(policy)().entities) or 'nothing'}."]
    if policy.pii.attachments == "allow":
        lines.append("Images and files are sent without being checked for personal data (`pii.attachments`).")
    return lines
