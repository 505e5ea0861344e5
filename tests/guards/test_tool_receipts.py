from rienda.testing import Reply

STATUSES = {
    "Error 503: down": "error",
    "ValueError: no such id": "error",
    "오류: 없음": "error",
    '{"error": "denied"}': "error",
    '{"error": null, "rows": 3}': "ok",
    "Error handling is covered in chapter 3.": "ok",
}


def test_a_tool_that_the_agent_ran_has_the_status_that_its_result_reports(serve, provider):
    provider.script = lambda received: Reply(tools=[("search", {"n": n}) for n in range(len(STATUSES))])
    gateway = serve()
    agent = gateway.agent()
    agent.step()
    agent.give(*STATUSES)
    agent.step()
    assert [each["status"] for each in gateway.receipts() if each["kind"] == "tool"] == list(STATUSES.values())
