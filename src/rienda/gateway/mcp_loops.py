"""The loop guard for calls that come over MCP, where there is no conversation to read them from."""

from rienda.core.errors import Stop
from rienda.core.memo import Memo
from rienda.core.run import RunRef
from rienda.guards.loops.sequence import ToolSequence
from rienda.services import Services
from rienda.tools.call import ToolCall

WATCHED_RUNS = 20_000


class Watched:
    """One run's calls, in the order in which this worker served them."""

    def __init__(self, sequence: ToolSequence, resumes: int) -> None:
        self._sequence, self._resumes = sequence, resumes
        self._stop: Stop | None = None

    def add(self, call: ToolCall, result: str, failed: bool, now: float) -> str | None:
        """Gives a warning for the model, if there is one."""
        verdict = self._sequence.add(call.name, call.arguments.decode(), result, failed, now)
        if call.ref.observe:
            return None
        self._stop = verdict.stop
        return verdict.warning

    def take_stop(self) -> Stop | None:
        """The next call is refused with it, which records it in the run."""
        stop, self._stop = self._stop, None
        return stop

    def forgive_if_resumed(self, resumes: int) -> None:
        if resumes != self._resumes:
            self._sequence.forgive()
            self._resumes, self._stop = resumes, None


class Loops:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._runs: Memo[str, Watched] = Memo(WATCHED_RUNS)

    async def watching(self, ref: RunRef) -> Watched | None:
        """None for a call that is a run of its own."""
        if not ref.named:
            return None
        resumes = run.resumes if (run := await self._services.ledger.run(ref.key)) else 0
        if not (watched := self._runs.get(ref.key)):
            watched = self._runs.put(ref.key, Watched(ToolSequence(self._services.policy), resumes))
        watched.forgive_if_resumed(resumes)
        return watched
