"""`rienda.search`: the knowledge base, as the person that the current run names."""

from rienda import knowledge
from rienda.knowledge import Result, as_tool_result
from rienda.sdk import runtime


class Results(list[Result]):
    """Best first. As a string, it is the delimited text to give a model as a tool's result."""

    def __str__(self) -> str:
        return as_tool_result(self)


def search(query: str, limit: int | None = None) -> Results:
    """Finds nothing outside `rienda.run(department=…, clearance=…)`."""
    return Results(runtime.call(lambda services, caller: knowledge.search(services, caller, query, limit)))


async def async_search(query: str, limit: int | None = None) -> Results:
    return Results(await runtime.async_call(lambda services, caller: knowledge.search(services, caller, query, limit)))
