"""Makes the detector that the settings ask for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rienda.core.extras import require
from rienda.policy import Policy

if TYPE_CHECKING:
    from rienda.privacy.detector import Detector


def prepare(policy: Policy) -> Callable[[], "Detector"]:
    """Whatever may be wrong with the settings is found now; what merely takes time is left to the result."""
    settings = policy.pii
    if settings.engine == "builtin":
        return lambda: _detector(settings.chosen(), settings.allow)
    require("presidio", "presidio_analyzer")
    from rienda.privacy.presidio import Presidio

    presidio = Presidio(policy)
    return lambda: _detector(presidio.entities, settings.allow, presidio.find)


def _detector(*arguments: Any) -> "Detector":
    from rienda.privacy.detector import Detector  # its libraries would hold up the gateway's start

    return Detector(*arguments)
