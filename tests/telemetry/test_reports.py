import csv
import io
import json
import time

import pytest

from rienda.evals.suite import load_suite
from rienda.store.evals import CaseRun, EvalCases
from rienda.store.weak_queries import WeakQueries
from rienda.testing import Reply
from tests.support import http
from tests.telemetry.books import book
from tests.telemetry.commands import rienda, rows_of

HOUR, DAY = 3600, 86_400


def section(rows, name):
    return [{key: value for key, value in row.items() if key != "section"} for row in rows if row["section"] == name]


def test_the_daily_report_covers_the_last_24_hours(serve, provider):
    gateway = serve()
    use = {"cost": 0.5, "input_tokens": 100, "output_tokens": 20}
    book(gateway, [use | {"ago": 23.9 * HOUR, "department": "ventas"}, use | {"ago": 24.1 * HOUR, "department": "old"}])
    book(gateway, [use | {"department": "재무"}] * 2 + [{"status": "error", "http_status": 502, "department": "재무"}])

    rows = rows_of(gateway, "report", "daily")
    (summary,) = section(rows, "summary")
    assert (summary["attempts"], summary["rate_5xx"], summary["cost"]) == (4, 0.25, 1.5)
    assert section(rows, "departments") == [
        {"department": "재무", "calls": 3, "input_tokens": 200, "output_tokens": 40, "cost": 1.0},
        {"department": "ventas", "calls": 1, "input_tokens": 100, "output_tokens": 20, "cost": 0.5},
    ]
    shown = rienda("report", "daily", cwd=gateway.folder).stdout
    assert all(text in shown for text in ("25.0%", "재무", "$1.50"))


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_stopped_runs_are_grouped_by_tool_and_pattern_and_counted_once(serve, provider, mode):
    gateway = serve(mode=mode)
    for number, tool in enumerate(["search", "search", "fetch"]):
        provider.script = lambda received, use=(tool, {"page": number}): Reply("Stuck.", [use])
        gateway.agent(run=f"job-{number}").work(lambda name, arguments: "nothing", limit=8)
        for _ in range(2):
            assert gateway.ask(run=f"job-{number}").status_code == (402 if mode == "enforce" else 200)

    stops = section(rows_of(gateway, "report", "daily"), "stops")
    assert [(row["reason"], row["tool"], row["pattern"], row["runs"], row["observed"]) for row in stops] == [
        ("loop", "search", "{page: number}", 2, mode == "observe"),
        ("loop", "fetch", "{page: number}", 1, mode == "observe"),
    ]


def test_no_text_in_the_csv_can_act_as_a_formula(serve):
    gateway = serve()
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a,"b"\n=1', "＝1", "재무"]
    book(gateway, [{"department": name, "cost": 0.00001 * (20 - index)} for index, name in enumerate(names)])
    printed = rienda("report", "daily", "--csv", "--section", "departments", cwd=gateway.folder).stdout
    downloaded = http.get(f"{gateway.url}/dashboard/reports?period=daily&csv=departments").content.decode()
    assert printed.splitlines() == downloaded.splitlines()
    rows = list(csv.DictReader(io.StringIO(printed.removeprefix("\ufeff"))))
    safe = ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "'\t'=1", "' =1", "a;'=1", 'a,"b"\n\'=1', "'＝1", "재무"]
    assert [row["department"] for row in rows] == safe
    assert (rows[0]["section"], rows[0]["cost"]) == ("departments", "0.0002")


def weak_search(gateway, query, ago=0):
    gateway.wait_for(WeakQueries(gateway.services.database).note(query, "hr", 0.41, time.time() - ago))


def test_weak_searches_become_cases_that_the_gate_can_read(serve, tmp_path):
    gateway = serve()
    for query, ago in [("parental leave", 0), ("parental leave", 2 * DAY), ("연차 규정", 0), ("long ago", 8 * DAY)]:
        weak_search(gateway, query, ago)
    searches = section(rows_of(gateway, "report", "weekly"), "searches")
    assert [(row["query"], row["times"]) for row in searches] == [("parental leave", 2), ("연차 규정", 1)]

    (suite := tmp_path / "cases.jsonl").write_text('{"input": "mine", "contains": "ok"}')
    assert [rows_of(gateway, "report", "weekly", "--cases", suite)[0]["added"] for _ in range(2)] == [2, 0]
    cases = load_suite(suite).cases
    assert [case.input for case in cases] == ["mine", "parental leave", "연차 규정"]

    assert len(section(rows_of(gateway, "report", "monthly"), "uncovered_failures")) == 3
    runs = [CaseRun(case.id, 1, "d", False) for case in cases]
    gateway.wait_for(EvalCases(gateway.services.database).record(suite.name, "", runs, time.time()))
    uncovered = section(rows_of(gateway, "report", "monthly"), "uncovered_failures")
    assert [row["failure"] for row in uncovered] == ["found nothing close: long ago"]


def test_the_sample_is_kept_only_on_request_and_encrypted(serve, tmp_path):
    serve().ask("a note that nobody asked to keep")
    gateway = serve(telemetry={"review_sample": 3})
    for number in range(12):
        gateway.ask(f"ticket {number} from ana@example.com, badge zebra-crossing")

    sample = section(rows_of(gateway, "report", "weekly"), "sample")
    assert len(sample) == 3
    assert all("zebra-crossing" in row["text"] and "EMAIL_ADDRESS_" in row["text"] for row in sample)
    assert not any(b"zebra-crossing" in path.read_bytes() for path in (tmp_path / ".rienda").glob("*.db*"))
    assert "zebra" not in http.get(f"{gateway.url}/dashboard/reports?period=weekly").text
    assert "zebra" not in rienda("report", "weekly", cwd=tmp_path, env={"RIENDA_RUN": "job"}).stdout


def test_the_monthly_report_finds_gaps_in_evaluation_and_the_trend(serve, tmp_path):
    (tmp_path / "prompts").mkdir()
    for name in ("tested", "untested"):
        prompt = {"name": name, "version": "1.0.0", "messages": [{"role": "system", "content": "Be brief."}]}
        (tmp_path / "prompts" / f"{name}.yaml").write_text(json.dumps(prompt))
    gateway, now = serve(), time.time()
    record = EvalCases(gateway.services.database).record
    gateway.wait_for(record("old.jsonl", "", [CaseRun("forgotten", 1, "d", True)], now - 45 * DAY))
    gateway.wait_for(record("gone.jsonl", "retired", [CaseRun("orphan", 1, "d", True)], now))
    for number in range(10):
        cases = [CaseRun("easy", 1, "d", False), CaseRun("tool-refund-twice", 2, "d", number == 3)]
        gateway.wait_for(record("main.jsonl", "tested", cases, now))
    used = {"details": {"prompt": {"name": "untested", "version": "1.0.0"}}}
    book(gateway, [{"cost": 3} | used, {"cost": 3, "ago": 10 * DAY}, {"cost": 4, "ago": 40 * DAY}])
    book(gateway, [{"kind": "tool", "tool": tool, "status": "timeout"} for tool in ("refund", "lookup", "lookup")])

    rows = rows_of(gateway, "report", "monthly")
    assert [(row["case"], row["why"]) for row in section(rows, "stale_cases")] == [
        ("orphan", "its prompt retired is gone"),
        ("forgotten", "not run for 45 days"),
    ]
    assert [row["case"] for row in section(rows, "never_failing_cases")] == ["easy"]
    assert section(rows, "uncovered_prompts") == [{"prompt": "untested", "calls": 1}]
    assert section(rows, "uncovered_failures") == [{"failure": "lookup failed", "times": 2, "case": "tool-lookup"}]
    (trend,) = section(rows, "trend")
    assert (trend["cost"], trend["cost_before"], trend["change"]) == (6, 4, 0.5)
    assert [row["cost"] for row in section(rows, "days")] == [3, 3]


def test_a_wrong_section_is_answered_with_the_right_one(tmp_path):
    done = rienda("report", "daily", "--section", "department", cwd=tmp_path)
    assert done.exit_code == 2
    assert "Did you mean `departments`?" in done.stderr
