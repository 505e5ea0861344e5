"""Brings together a suite, the prompt files and the engine, for `rienda eval` and for pytest."""

import os
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.core.errors import Refusal, SetupError
from rienda.core.hashing import new_id
from rienda.core.money import dollars, nano
from rienda.evals.runner import Result, Runner, Score, open_judge
from rienda.evals.subjects import ModelSubject, PromptFacts, Subject, tools_of, unused_columns
from rienda.evals.suite import Case, Suite
from rienda.evals.trial import Trials, only_cost
from rienda.evals.verdict import Baseline, Comparison, Verdict
from rienda.policy.prompts import split_label
from rienda.prompts.changes import sources_at
from rienda.prompts.library import Library
from rienda.prompts.prompt import Prompt
from rienda.sdk.callables import Function, FunctionSubject, load_function
from rienda.sdk.context import outer_caller
from rienda.sdk.runs import Run
from rienda.services import Services
from rienda.store.evals import CaseRun, EvalCases


@dataclass
class Evaluation:
    services: Services
    suite: Suite
    function: Function | None = None
    baseline: str | None = None  # a saved file, or a version of the suite's prompt
    since: str | None = None  # a Git revision, whose prompt is the baseline
    concurrency: int | None = None
    progress: Callable[[int, int], object] = lambda done, total: None

    _done: int = 0
    _total: int = 0
    _notes: list[str] = field(default_factory=list)

    async def run(self) -> Verdict:
        """Whatever is wrong with the set-up is found before any money is spent."""
        services, suite, settings = self.services, self.suite, self.suite.settings
        defaults, outer = services.policy.evals, outer_caller().run_id
        limits = only_cost(nano(defaults.max_cost if settings.max_cost is None else settings.max_cost))
        caller = Caller(run_id=new_id("eval"), parents=(outer,) if outer else (), limits=limits)
        if self.baseline and self.since:
            raise SetupError("Give either a baseline or a Git revision to compare with, not both.")
        if suite.is_judged and not (settings.judge or defaults.judge):
            raise SetupError(f"{suite.path} has judged checks. Name a model in its `judge`, `evals.judge` or --judge.")

        async with AsyncExitStack() as stack:
            subject, prompt = await self._subject(caller, stack)
            if unused := unused_columns(suite, subject):
                self._notes.append(f"Not used: {', '.join(unused)}.")
            baseline, earlier = await self._baseline(prompt, caller, stack)
            judge = (
                await open_judge(services, settings.judge or defaults.judge or "", caller) if suite.is_judged else None
            )
            runner = Runner(judge, self.concurrency or defaults.concurrency, defaults.timeout_ms / 1000, self._advance)
            self._total = settings.repeat * (len(suite.cases) + (len(earlier[1]) if earlier else 0))
            self.progress(0, self._total)
            results = await runner.run(suite, subject)
            if earlier:
                scores: list[Score] = [*await runner.run(structs.replace(suite, cases=earlier[1]), earlier[0])]
                baseline = Baseline(earlier[0].label, scores)

        await self._record(results, prompt)
        account = await services.ledger.run(services.run_ref(caller).key)
        return Verdict(
            suite.name,
            str(suite.cases_path),
            subject.label,
            settings.threshold,
            results,
            Comparison.of(baseline, results) if baseline else None,
            caller.run_id,
            dollars(account.spent if account else 0),
            self._notes,
        )

    def _advance(self) -> None:
        self._done += 1
        self.progress(self._done, self._total)

    async def _subject(self, caller: Caller, stack: AsyncExitStack) -> tuple[Subject, Prompt | None]:
        suite, settings, policy = self.suite, self.suite.settings, self.services.policy
        if settings.prompt and settings.callable and not self.function:
            raise SetupError(f"{suite.path} is run against either a `prompt` or a `callable`, not both.")
        if self.function or settings.callable:
            function = self.function or load_function(settings.callable or "", Path.cwd(), suite.path.parent)
            run = Run(caller.run_id, config=policy.file)
            run.limits = caller.limits or run.limits
            return FunctionSubject(function, suite, await stack.enter_async_context(run)), None
        prompt = Library.of(policy).as_saved(*split_label(settings.prompt)) if settings.prompt else None
        return await self._model_subject(self.services, prompt, caller), prompt

    async def _model_subject(self, services: Services, prompt: Prompt | None, caller: Caller) -> ModelSubject:
        if not (model := self.suite.settings.model or (prompt and prompt.file.model)):
            lacking = (
                f"{prompt.label} names no model: give --model" if prompt else "give --prompt, --callable or --model"
            )
            raise SetupError(f"There is nothing to run {self.suite.path} against: {lacking}.")
        facts = None
        if prompt:
            required = prompt.variables - prompt.file.defaults.keys()
            facts = PromptFacts(prompt.name, prompt.version, prompt.hash, prompt.variables, required)
        trials = services.shared(Trials)
        return ModelSubject(trials, await trials.request(model, tools_of(self.suite)), caller, facts)

    async def _baseline(
        self, prompt: Prompt | None, caller: Caller, stack: AsyncExitStack
    ) -> tuple[Baseline | None, tuple[Subject, list[Case]] | None]:
        """Saved results, or an earlier prompt with the cases to run against it."""
        services = self.services
        if self.baseline and (not prompt or self.baseline.endswith(".json") or Path(self.baseline).is_file()):
            return Baseline.read(Path(self.baseline)), None
        if not prompt:
            if self.since:
                self._notes.append("Only a prompt can be compared with a Git revision.")
            return None, None
        if self.baseline:
            label = self.baseline if "@" in self.baseline else f"{prompt.name}@{self.baseline}"
            old = Library.of(services.policy).as_saved(*split_label(label))
        elif self.since:
            policy = structs.replace(services.policy, prompts_dir=self._check_out(self.since, stack))
            library = Library.of(policy)
            pinned = split_label(self.suite.settings.prompt or "")[1]
            # A draft wasn't live, so the comparison that matters is with the version that was.
            same = library.find(prompt.name, pinned)
            found = same if same and not same.file.draft else library.find(prompt.name)
            if not found or found.hash == prompt.hash:
                self._notes.append(
                    f"No baseline: {prompt.name} is {'unchanged' if found else 'new'} since {self.since}."
                )
                return None, None
            old, services = found, await stack.enter_async_context(open_engine(policy))
        else:
            return None, None
        subject = await self._model_subject(services, old, caller)
        cases = [case for case in self.suite.cases if _can_render(old, subject, case)]
        if left_out := len(self.suite.cases) - len(cases):
            self._notes.append(f"{left_out} cases lack a variable that {old.label} needs, and aren't compared with it.")
        return None, (subject, cases) if cases else None

    def _check_out(self, revision: str, stack: AsyncExitStack) -> str:
        policy = self.services.policy
        (home := policy.data_path / "prompts").mkdir(exist_ok=True)
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=home))
        for number, source in enumerate(sources_at(policy.path(policy.prompts_dir), revision).values()):
            Path(folder, f"{number}.yaml").write_bytes(source)
        return folder

    async def _record(self, results: list[Result], prompt: Prompt | None) -> None:
        services = self.services
        name = Path(os.path.relpath(self.suite.cases_path, services.policy.path("."))).as_posix()
        runs = [CaseRun(result.id, result.line, result.digest, result.status == "fail") for result in results]
        await EvalCases(services.database).record(name, prompt.name if prompt else "", runs, services.now())


def _can_render(prompt: Prompt, subject: ModelSubject, case: Case) -> bool:
    try:
        prompt.render(subject.values(case)[0])
    except Refusal:
        return False
    return True
