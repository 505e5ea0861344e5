"""LangGraph: the router sends each answer to the tools, to the end, or to a graceful stop."""

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from refund_desk import TASK, endpoint, refund, report
from stand_in import MODEL

import rienda
from rienda.integrations.langgraph import fallback_graceful_node, router, tool_node

with endpoint() as where, rienda.run(deadline_ms=60_000, max_tool_calls=8) as run:
    model = ChatOpenAI(model=MODEL, http_client=rienda.http_client(), **where).bind_tools([refund])

    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", tool_node([refund]))
    graph.add_node("wind_up", fallback_graceful_node)
    graph.add_edge(START, "think").add_edge("tools", "think").add_edge("wind_up", END)
    ways = {"continue_tools": "tools", "end": END, "fallback_graceful_node": "wind_up"}
    graph.add_conditional_edges("think", router(end_marker="FINAL_ANSWER"), ways)

    messages = [("system", "Begin your last answer with FINAL_ANSWER."), ("user", TASK)]
    report(graph.compile().invoke({"messages": messages})["messages"][-1].text, run)
