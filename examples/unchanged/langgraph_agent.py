"""A LangGraph agent that knows nothing of Rienda.

rienda run --max-cost 0.05 -- python examples/unchanged/langgraph_agent.py gpt-4o-mini
"""

import sys
from typing import Literal

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def get_weather(city: Literal["Seoul", "Madrid"]) -> str:
    """The current weather in a city."""
    return f"It is sunny in {city}."


model = ChatOpenAI(model=sys.argv[1], max_tokens=48, streaming=True)


def think(state: MessagesState) -> MessagesState:
    choice = "required" if len(state["messages"]) == 1 else "auto"  # a small model must be told to look it up
    return {"messages": [model.bind_tools([get_weather], tool_choice=choice).invoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([get_weather]))
graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
print(graph.compile().invoke({"messages": ["Call get_weather for Seoul."]})["messages"][-1].text)
