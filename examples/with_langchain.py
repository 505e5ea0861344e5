"""LangChain: one middleware puts every tool under a contract."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from refund_desk import TASK, endpoint, refund, report
from stand_in import MODEL

import rienda
from rienda.integrations.langchain import RiendaMiddleware

with endpoint() as where, rienda.run(deadline_ms=60_000, max_tool_calls=8) as run:
    model = ChatOpenAI(model=MODEL, http_client=rienda.http_client(), **where)
    agent = create_agent(model, [refund], middleware=[RiendaMiddleware()])
    report(agent.invoke({"messages": [TASK]})["messages"][-1].text, run)
