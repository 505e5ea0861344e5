"""DeepEval's judged metrics, with a configured model as the judge. Load it with `runner.open_judge`."""

import asyncio
from typing import Any

from deepeval.metrics import GEval, TaskCompletionMetric
from deepeval.models import DeepEvalBaseLLM
from deepeval.test_case import LLMTestCase, SingleTurnParams

from rienda.core.call import Caller
from rienda.core.request import Request
from rienda.evals.checks import Check, Finding
from rienda.evals.texts import short
from rienda.evals.trial import Trials
from rienda.wire.prompted import add_question

AGREES = (
    "The actual output gives the same answer as the expected output. Wording and extra detail may differ. "
    "A contradiction, or the absence of something that the expected output states, is a serious fault."
)


class JudgeError(Exception):
    pass


class _Model(DeepEvalBaseLLM):  # type: ignore[misc]
    """Sends DeepEval's questions through the guards."""

    def __init__(self, trials: Trials, blank: Request, caller: Caller) -> None:
        self._trials, self._blank, self._caller = trials, blank, caller
        self._steps: dict[str, str] = {}
        self._writing_steps = asyncio.Lock()
        super().__init__(blank.model)

    def load_model(self) -> "_Model":
        return self

    def get_model_name(self) -> str:
        return self._blank.model

    def generate(self, prompt: str) -> str:
        raise NotImplementedError("The engine is async.")

    async def a_generate_with_schema(self, prompt: str, schema: Any) -> str:
        if "steps" not in schema.model_fields:
            return await self.a_generate(prompt)
        # G-Eval first turns its criteria into steps. Doing that once holds every case to the same ones.
        async with self._writing_steps:
            if prompt not in self._steps:
                self._steps[prompt] = await self.a_generate(prompt)
        return self._steps[prompt]

    async def a_generate(self, prompt: str) -> str:
        add_question(request := self._blank.copy(), prompt)
        witness = await self._trials.ask(request, self._caller)
        if not witness.answer:
            raise JudgeError(witness.message)
        return witness.answer.text


class Judge:
    def __init__(self, trials: Trials, blank: Request, caller: Caller, timeout_s: float) -> None:
        self._model, self._timeout_s = _Model(trials, blank, caller), timeout_s

    async def score(self, check: Check, question: str, answer: str, expected: str | None = None) -> Finding:
        threshold = check.wanted.threshold
        if not answer.strip():
            return Finding(check.kind, "fail", "the answer is empty", 0, threshold)
        try:
            metric = self._metric(check, expected is not None)
            case = LLMTestCase(input=question, actual_output=answer, expected_output=expected)
            async with asyncio.timeout(self._timeout_s):
                score = await metric.a_measure(case, _show_indicator=False)
            if isinstance(score, bool) or not 0 <= float(score) <= 1:
                raise JudgeError("its score is outside the scale")
        except TimeoutError:
            return Finding(check.kind, "error", f"the judge gave no verdict in {self._timeout_s:g} s")
        except Exception as error:  # whatever went wrong, it is never a pass
            cause = f"its verdict has no {error}" if isinstance(error, KeyError) else short(str(error), 400)
            return Finding(check.kind, "error", f"the judge failed: {cause}")
        score = float(score)
        passed = score >= threshold
        detail = f"scored {score:.2f}{'' if passed else f', under {threshold:g}'}: {short(str(metric.reason), 400)}"
        return Finding(check.kind, "pass" if passed else "fail", detail, score, threshold)

    def _metric(self, check: Check, has_expected: bool) -> Any:
        rubric = check.wanted
        if check.kind == "task_completion":
            return TaskCompletionMetric(rubric.threshold, rubric.task or None, self._model, eval_mode="llm")
        seen = [SingleTurnParams.INPUT, SingleTurnParams.ACTUAL_OUTPUT]
        if has_expected:
            seen.append(SingleTurnParams.EXPECTED_OUTPUT)
        criteria = rubric.criteria or (None if rubric.steps else AGREES)
        return GEval(
            "G-Eval", seen, criteria, list(rubric.steps) or None, model=self._model, threshold=rubric.threshold
        )
