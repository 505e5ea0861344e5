"""An OpenAI Agents agent that knows nothing of Rienda.

rienda run --max-cost 0.05 -- python examples/unchanged/openai_agents_agent.py gpt-4o-mini
"""

import sys
from typing import Literal

from agents import Agent, ModelSettings, RunConfig, Runner, function_tool


@function_tool
def get_weather(city: Literal["Seoul", "Madrid"]) -> str:
    """The current weather in a city."""
    return f"It is sunny in {city}."


settings = ModelSettings(tool_choice="required", max_tokens=48)  # a small model must be told to look it up
agent = Agent(name="Weather", model=sys.argv[1], model_settings=settings, tools=[get_weather])

# Its own tracing would send the conversation straight to OpenAI, unmasked.
result = Runner.run_sync(agent, "Call get_weather for Seoul.", run_config=RunConfig(tracing_disabled=True))
print(result.final_output)
