"""Search over the company's documents, limited to those that the caller may read."""

from rienda.knowledge.results import TOOL, Result, as_tool_result
from rienda.knowledge.searches import search, warm_up
from rienda.knowledge.setup import check, has_documents, start

__all__ = ["TOOL", "Result", "as_tool_result", "check", "has_documents", "search", "start", "warm_up"]
