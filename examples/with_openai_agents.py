"""OpenAI Agents: `contracted` puts a list of tools under contracts."""

from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI
from refund_desk import TASK, endpoint, refund, report
from stand_in import MODEL

import rienda
from rienda.integrations.openai_agents import contracted

with endpoint() as where, rienda.run(deadline_ms=60_000, max_tool_calls=8) as run:
    model = OpenAIResponsesModel(MODEL, AsyncOpenAI(http_client=rienda.async_http_client(), **where))
    agent = Agent(name="Refunds", model=model, tools=contracted([function_tool(refund)]))
    report(Runner.run_sync(agent, TASK, run_config=RunConfig(tracing_disabled=True)).final_output, run)
