"""pydantic-ai: one capability puts every tool under a contract."""

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from refund_desk import TASK, endpoint, refund, report
from stand_in import MODEL

import rienda
from rienda.integrations.pydantic_ai import RiendaCapability

with endpoint() as where, rienda.run(deadline_ms=60_000, max_tool_calls=8) as run:
    client = AsyncOpenAI(http_client=rienda.async_http_client(), **where)
    model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(openai_client=client))
    agent = Agent(model, tools=[refund], capabilities=[RiendaCapability()])
    report(agent.run_sync(TASK).output, run)
