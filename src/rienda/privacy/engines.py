"""Makes the detector that the settings ask for."""

from collections.abc import Callable

from rienda.core.extras import require
from rienda.policy import Policy
from rienda.privacy.detector import Detector


def prepare(policy: Policy) -> Callable[[], Detector]:
    """Whatever may be wrong with the settings is found now; what merely takes time is left to the result."""
    settings = policy.pii
    if settings.engine == "builtin":
        return lambda: Detector(settings.chosen(), settings.allow)
    require("presidio", "presidio_analyzer")
    from rienda.privacy.presidio import Presidio

    presidio = Presidio(policy)
    return lambda: Detector(presidio.entities, settings.allow, presidio.find)
