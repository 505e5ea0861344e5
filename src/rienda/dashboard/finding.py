"""A page of runs, from whichever store holds them."""

from rienda.core.run import Run
from rienda.services import Services
from rienda.store.ledger import SqliteLedger
from rienda.store.receipts import NEWEST
from rienda.store.run_search import Page, RunSearch, State, words_of

READ_AT_ONCE = 200
MAX_READ = 2000


async def find_runs(services: Services, text: str, state: State, limit: int, cursor: int = NEWEST) -> Page:
    if not isinstance(services.ledger, SqliteLedger):
        return await walk(services, text, state, limit, cursor)
    return await RunSearch(services.database).page(text, state, services.now(), limit, cursor)


async def walk(services: Services, text: str, state: State, limit: int, cursor: int) -> Page:
    """Runs that replicas share have no index here, so a page reads some of them, and says where to go on."""
    found, now = list[Run](), services.now()
    named = await services.runs.named(text) if text else []
    if cursor == NEWEST:
        found += [run for run in named if state in ("all", run.status(now))]
    for _ in range(MAX_READ // READ_AT_ONCE):
        if not (runs := await services.runs.latest(READ_AT_ONCE, cursor)):
            return Page(found, None)
        for position, run in runs:
            if state in ("all", run.status(now)) and run.id != text and _matches(run, text):
                if len(found) >= limit:
                    return Page(found, cursor)
                found.append(run)
            cursor = position
    return Page(found, cursor)


def _matches(run: Run, text: str) -> bool:
    if run.id.startswith(text):
        return True
    own, wanted = words_of(run.id, run.owner, run.department, run.user), words_of(text)
    return bool(wanted) and all(any(word.startswith(start) for word in own) for start in wanted)
