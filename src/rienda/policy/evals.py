"""`evals`, and a model's `shadow`."""

from typing import Annotated

from msgspec import Meta

from rienda.policy.prompts import split_label
from rienda.policy.section import BadSetting, Dollars, Positive, Section, Share

Concurrency = Annotated[int, Meta(ge=1, le=1000)]


class Evals(Section, frozen=True):
    judge: str | None = None
    max_cost: Dollars = 5  # of one `rienda eval`, with its baseline and its judge
    concurrency: Concurrency = 8
    timeout_ms: Positive = 300_000  # of one case's answer, and of each of its judged checks


class Shadow(Section, frozen=True):
    model: str | None = None
    prompt: str | None = None
    share: Share = 0.05
    daily_cost: Dollars = 5
    timeout_ms: Positive = 120_000
    concurrency: Concurrency = 8
    queue: Annotated[int, Meta(ge=1, le=100_000)] = 100
    judge: str | None = None
    criteria: str = "The actual output is a correct, complete and helpful next step for the conversation in the input."

    def __post_init__(self) -> None:
        if not self.model and not self.prompt:
            raise ValueError("needs a candidate: a `model`, a `prompt`, or both.")
        if self.prompt and not all(split_label(self.prompt)):
            raise BadSetting(("prompt",), "must name a prompt and its candidate version, as in support@1.3.0.")

    def trial(self, model: str) -> str:
        """The name of this comparison. A change of candidate begins a new one."""
        return f"{model} -> {' with '.join(filter(None, (self.model, self.prompt)))}"
