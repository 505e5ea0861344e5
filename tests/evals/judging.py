import json
from importlib.util import find_spec

import pytest

from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.support import missing

MODELS = {name: {"provider": "main", "price": PRICE} for name in ("m", "judge", "next")}

# One worker pays for importing DeepEval.
with_deepeval = pytest.mark.xdist_group("deepeval")


def need_deepeval():
    if not find_spec("deepeval"):
        missing("DeepEval is not installed")


def verdict(received, score):
    """Answers whichever of DeepEval's questions this is. `score` is from 0 to 1."""
    found = {"steps": ["Read it."], "task": "To help.", "outcome": received.last_text[-600:], "reason": "Because."}
    return Reply(json.dumps(found | {"score": score * 10, "verdict": score}))
