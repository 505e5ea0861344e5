"""The model for the tool examples: OpenAI's if $OPENAI_API_KEY is set, else a script served on loopback."""

import os
from contextlib import contextmanager

from rienda.testing import Reply, SimulatedProvider

MODEL = "gpt-4o-mini"


@contextmanager
def model_endpoint(calls, answer):
    """Gives a client's `base_url` and `api_key`. The script makes `calls`, one a turn, and then says `answer`."""
    if os.environ.get("OPENAI_API_KEY"):
        yield {}
        return
    steps = iter([Reply(tools=[call]) for call in calls])
    with SimulatedProvider(lambda received: next(steps, Reply(answer))) as provider:
        yield {"base_url": provider.url, "api_key": "none"}
