import asyncio
import json
import random
from xml.etree import ElementTree

import pytest

from rienda.evals import statistics
from rienda.store.evals import EvalCases
from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.evals.judging import MODELS, need_deepeval, verdict, with_deepeval
from tests.prompts.files import commit, write_prompt
from tests.support import every_protocol, write_policy


@pytest.fixture(autouse=True)
def project(tmp_path, provider, monkeypatch):
    monkeypatch.setattr("rienda.evals.trial.RETRY_AFTER_S", (0, 0))
    write_policy(tmp_path, provider, models=MODELS)


@pytest.fixture
def suite(tmp_path):
    def write(*cases, **settings):
        (tmp_path / "suite.yaml").write_text(json.dumps({"cases": cases} | settings, ensure_ascii=False), "utf-8")
        return "suite.yaml"

    return write


def doubler(received):
    """Doubles a number, but is wrong below the number that ends its system message."""
    number, wrong_below = int(received.last_text.split()[-1]), int(received.messages[0].text.split()[-1])
    return Reply(str(2 * number + (number < wrong_below)))


SUMS = [{"input": str(number), "expected": str(2 * number)} for number in range(40)]


def test_a_worsened_prompt_fails_the_gate_and_the_good_one_passes(cli, suite, provider, tmp_path):
    provider.script = doubler
    write_prompt(tmp_path, "1", "Double 0")
    write_prompt(tmp_path, "2", "Double 10")
    path = suite(*SUMS, prompt="support")
    assert cli("eval", path, "--prompt", "support@1").exit_code == 0
    worse = cli("eval", path)
    assert worse.exit_code == 1
    assert "the pass rate, 75.0%, is under the threshold of 100.0%" in worse.stdout
    assert "40/40" in worse.stderr
    assert cli("eval", path, "--threshold", 0.75).exit_code == 0

    regressed = cli("eval", path, "--threshold", 0.5, "--baseline", 1, "--junit", "out/j.xml", "--markdown", "s.md")
    assert regressed.exit_code == 1
    assert regressed.stdout.count("pass -> fail") == 10
    assert "-25.0 (95%: -37.5 to -10.1): a regression" in regressed.stdout
    report = ElementTree.parse(tmp_path / "out/j.xml").find("testsuite")
    assert [report.get(name) for name in ("tests", "failures", "errors")] == ["41", "11", "0"]
    assert "| ` 9 ` | pass | fail |" in (tmp_path / "s.md").read_text()


def test_a_few_changed_cases_are_shown_but_are_no_regression(cli, suite, provider, tmp_path):
    provider.script = doubler
    write_prompt(tmp_path, "1", "Double 0")
    assert cli("eval", suite(*SUMS, prompt="support"), "--save", "base.json").exit_code == 0
    write_prompt(tmp_path, "2", "Double 2")
    done = cli("eval", suite(*reversed(SUMS), prompt="support", threshold=0.9), "--baseline", "base.json", "--json")
    assert done.exit_code == 0
    assert (done.rows[-1]["comparison"]["pairs"], len(done.rows[-1]["comparison"]["changes"])) == (40, 2)
    other = cli("eval", suite({"input": "50", "expected": "100"}, prompt="support"), "--baseline", "base.json")
    assert other.exit_code == 1
    assert "the baseline has none of these cases" in other.stdout


def test_the_baseline_may_be_a_git_revision(cli, suite, provider, tmp_path):
    provider.script = doubler
    write_prompt(tmp_path, "1", "Double 0", file="p.yaml")
    path = suite(*SUMS[:12], prompt="support", threshold=0)
    commit(tmp_path)
    assert "support is unchanged since main" in cli("eval", path, "--since", "main").stdout
    assert len(provider.received) == 12
    write_prompt(tmp_path, "2", "Double 8", file="p.yaml")
    done = cli("eval", path, "--since", "main", "--json")
    assert done.rows[-1]["reasons"] == ["the pass rate has regressed from the baseline"]
    assert done.rows[-1]["cost"] == pytest.approx(sum(each.cost for each in provider.received[12:]))


def test_a_broken_prompt_is_not_tested_as_its_last_good_version(cli, suite, provider, tmp_path):
    path = write_prompt(tmp_path)
    assert cli("eval", suite({"input": "x", "expected": "ok"}, prompt="support")).exit_code == 0
    path.write_text(path.read_text().replace("}}", "}"))
    assert "is not a valid template" in cli("eval", "suite.yaml").stderr
    assert len(provider.received) == 1


@pytest.mark.parametrize("cases", [10, 50, 200])
def test_noise_is_seldom_called_a_regression(cases):
    dice = random.Random(cases)
    trials = [[(dice.random() < 0.8) - (dice.random() < 0.8) for _ in range(cases)] for _ in range(2000)]
    assert sum(statistics.paired(each).high < 0 for each in trials) / len(trials) < 0.035


def test_intervals_agree_with_published_values():
    assert statistics.share(81, 263).show(".4f") == "0.3080 (95%: 0.2553 to 0.3662)"  # Newcombe's example
    assert statistics._t(10) == pytest.approx(2.228, abs=0.001)


ORDER = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}}}


@every_protocol
def test_each_check_can_pass_and_can_fail(cli, suite, provider, tmp_path, protocol):
    table = [
        ({"expected": "París"}, " parís.\n", "Not París"),
        ({"equals": {"a": 1, "b": [True]}}, '```json\n{"b": [true], "a": 1.0}\n```', '{"a": 1, "b": [1]}'),
        ({"contains": ["can't", "환불"]}, "I CAN’T 환불", "I can't"),
        ({"not_contains": "refund"}, "No.", "A Refund"),
        ({"pattern": r"^\d{3}$"}, "123", "1234"),
        ({"json_schema": ORDER}, '{"id": 1}', '{"id": "1"}'),
        ({"json_schema": ORDER}, '{"id": 1}', "id 1"),
        ({"tools_called": "find, pay"}, "call pay find", "call find"),
        ({"tools_called": []}, "No.", "call pay"),
        ({"tools_called": [{"name": "pay", "arguments": {"amount": 1}}]}, "call pay", "call pay_twice pay"),
        ({"tools_called": [{"name": "find", "arguments": {"amount": 1}}]}, "call find", "call no find"),
        ({"max_cost": 0.005}, "cheap", "dear"),
    ]

    def echo(received):
        words = received.last_text.split()
        calls = [(name, {"amount": 1 + ("no" in words), "x": 0}) for name in words[1:] if name != "no"]
        return Reply(received.last_text, calls * (words[0] == "call"), 1000 if words == ["dear"] else 10)

    provider.script = echo
    write_policy(tmp_path, provider, providers={"main": {"base_url": provider.url, "protocols": [protocol]}})
    cases = [{"input": text} | check for check, *texts in table for text in texts]
    done = cli("eval", suite(*cases, model="m"), "--json")
    assert [row["status"] for row in done.rows[:-1]] == ["pass", "fail"] * len(table)
    assert {each.request.wire.name for each in provider.received} == {protocol}
    assert protocol != "messages" or provider.received[0].request.max_output


def test_latency_is_checked(cli, suite, provider):
    provider.script = lambda received: Reply(delay=0.05)
    done = cli("eval", suite(*[{"input": "x", "max_latency_ms": ms} for ms in (10**6, 20)], model="m"), "--json")
    assert [row["status"] for row in done.rows[:-1]] == ["pass", "fail"]


def test_columns_fill_the_prompts_variables(cli, provider, tmp_path):
    write_prompt(tmp_path, user="{{ customerName }}|{{ tone }}|{{ ticket }}", defaults={"tone": "calm"})
    (tmp_path / "s.csv").write_text("Input;Customer name;Tone;Owner;Expected\nlate;A;;me;ok\nlost;;warm;me;ok\n")
    done = cli("eval", "s.csv", "--prompt", "support")
    assert (done.exit_code, "Not used: Owner." in done.stdout) == (0, True)
    assert sorted(each.last_text for each in provider.received) == ["A|calm|late", "|warm|lost"]
    (tmp_path / "s.csv").write_text("input,expected,contians\na,ok,b\n")
    assert "line 2: `contians` is neither a check nor a variable" in cli("eval", "s.csv", "--model", "m").stderr


def test_cases_run_concurrently_and_within_their_limit(cli, suite, provider):
    waiting, most, full = set(), [], asyncio.Event()

    async def script(received):
        waiting.add(received.last_text)
        most.append(len(waiting))
        if len(waiting) == 5:
            full.set()
        await full.wait()
        waiting.remove(received.last_text)
        return Reply()

    provider.script = script
    cases = [{"input": str(number), "expected": "ok"} for number in range(20)]
    assert cli("eval", suite(*cases, model="m"), "--concurrency", 5).exit_code == 0
    assert max(most) == 5


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_the_budget_holds_and_a_case_it_stops_is_an_error(cli, suite, provider, tmp_path, mode):
    write_policy(tmp_path, provider, mode=mode, task_budget={"max_steps": 2})
    provider.script = lambda received: Reply(output_tokens=1000)
    cases = [{"input": str(number), "expected": "ok"} for number in range(30)]
    done = cli("eval", suite(*cases, model="m", threshold=0), "--max-cost", 0.1, "--json")
    assert done.exit_code == 1
    assert 0.09 < provider.bill <= 0.1
    assert (done.rows[-1]["failures"], done.rows[-1]["errors"]) == (0, 21)


def test_nothing_answers_in_place_of_the_model_under_test(cli, suite, provider, tmp_path):
    models = MODELS | {"m": {"price": PRICE, "fallback": ["next"], "cache": "exact"}}
    write_policy(tmp_path, provider, models=models, outage={"message": "ok"})
    provider.script = lambda received: Reply(status=503 if len(provider.received) != 2 else 200)
    path = suite({"input": "x", "expected": "ok"}, model="m")
    assert [cli("eval", path, "--json").rows[0]["status"] for _ in range(2)] == ["pass", "error"]
    assert {each.request.model for each in provider.received} == {"m"}
    assert cli("tickets", "list", "--json").rows == []


def test_reports_keep_an_answer_as_text_and_mask_it(cli, suite, provider, tmp_path):
    provider.script = lambda received: Reply("a | b\n# `<img>` ]]> \x1b[2J\x00 eva@corp.es")
    done = cli("eval", suite({"input": "x", "expected": "y"}, model="m"), "--junit", "j.xml", "--markdown", "s.md")
    assert "\x1b" not in done.stdout
    assert "]]>" in ElementTree.parse(tmp_path / "j.xml").find("*/*/failure").text
    assert "| ` a \\| b # '<img>' ]]> [2J " in (tmp_path / "s.md").read_text()
    assert all("eva@" not in (tmp_path / name).read_text() for name in ("j.xml", "s.md"))


def test_each_cases_history_is_kept(cli, suite, serve):
    kept, edited = {"id": "kept", "input": "a", "expected": "ok"}, {"id": "edited", "input": "b", "expected": "no"}
    cli("eval", suite(kept, edited, {"input": "gone", "expected": "ok"}, model="m"))
    cli("eval", suite(kept, edited | {"expected": "ok"}, model="m"))
    gateway = serve()
    cases = gateway.wait_for(EvalCases(gateway.services.database).all())
    assert {case.id: (case.suite, case.runs, case.failures, case.changed == case.last_run) for case in cases} == {
        "kept": ("suite.yaml", 2, 0, False),
        "edited": ("suite.yaml", 2, 1, True),
    }


AGENT = """
import asyncio, sys, time
import rienda
from openai import OpenAI

client = OpenAI(api_key="x", base_url=URL, http_client=rienda.http_client())

@rienda.tool(side_effects=False)
def look_up(text: str) -> str:
    return text

def agent(question, shout=False):
    print("noise")
    if question == "exit":
        sys.exit(0)
    look_up(question)
    text = client.chat.completions.create(model="m", messages=[{"role": "user", "content": question}])
    return text.choices[0].message.content + "!" * bool(shout)

async def pure(question):
    await asyncio.sleep(60 * (question == "hang"))
    return {"said": question}
"""


def test_a_callable_is_run_with_its_tools_and_cost_seen(cli, suite, provider, tmp_path):
    (tmp_path / "an_agent.py").write_text(f"URL = {provider.url!r}\n{AGENT}")
    path = suite(
        {"input": "a", "shout": "yes", "expected": "ok!", "tools_called": ["look_up"], "max_cost": 0.01},
        {"input": "b", "max_cost": 0.000001},
        {"input": "exit", "expected": "ok"},
        callable="an_agent:agent",
    )
    done = cli("eval", path, "--json")
    assert [row["status"] for row in done.rows[:-1]] == ["pass", "fail", "error"]
    assert (done.exit_code, done.rows[-1]["cost"]) == (1, pytest.approx(provider.bill))

    write_policy(tmp_path, provider, evals={"timeout_ms": 3000})
    path = suite(
        {"input": "a", "expected": {"said": "a"}}, {"input": "b", "max_cost": 1}, {"input": "hang", "pattern": "."}
    )
    done = cli("eval", path, "--callable", "an_agent.py:pure", "--json")
    assert [row["status"] for row in done.rows[:-1]] == ["pass", "error", "error"]


@with_deepeval
def test_judged_checks_use_deepeval_with_their_thresholds(cli, suite, provider):
    need_deepeval()

    def script(received):
        if received.request.model == "m":
            return Reply(f"mark{received.last_text.split()[0]} for {received.last_text.split()[-1]}")
        return verdict(received, next((n / 100 for n in (69, 70, 79, 80) if f"mark{n}" in received.last_text), 0))

    provider.script = script
    cases = [{"input": f"{n} eva@corp.es", "g_eval": "It is kind."} for n in (69, 70)]
    cases += [{"input": f"{n} x", "task_completion": True} for n in (79, 80)]
    cases += [{"input": "69 y", "expected": "the reference"}]
    done = cli("eval", suite(*cases, model="m", judge="judge", match="judge"), "--json")
    assert [(row["status"], row["score"]) for row in done.rows[:-1]] == [
        (status, pytest.approx(score))
        for status, score in [("fail", 0.69), ("pass", 0.7), ("fail", 0.79), ("pass", 0.8), ("fail", 0.69)]
    ]
    asked = [each.last_text for each in provider.received if each.request.model == "judge"]
    assert sum("It is kind." in text for text in asked) == 1  # its steps are written once
    assert any("the reference" in text for text in asked)
    assert not any("eva@" in text for text in asked)
    assert done.rows[-1]["cost"] == pytest.approx(provider.bill)


@with_deepeval
@pytest.mark.parametrize("check", [{"g_eval": {"steps": ["Read it."]}}, {"task_completion": True}])
def test_a_judge_that_fails_is_an_error_never_a_pass(cli, suite, provider, check):
    need_deepeval()
    path = suite({"input": "x"} | check, model="m", judge="judge", threshold=0)
    for failure in (
        lambda received: Reply(status=500),
        lambda received: Reply("Looks great, 10/10"),
        lambda received: Reply("{}"),
        lambda received: verdict(received, 9),
        lambda received: verdict(received, float("nan")),
    ):
        provider.script = lambda received, fail=failure: Reply() if received.request.model == "m" else fail(received)
        done = cli("eval", path, "--json")
        assert (done.exit_code, done.rows[0]["status"]) == (1, "error")
        assert "the judge failed" in done.rows[0]["findings"][0]["detail"]


def test_judged_checks_without_a_judge_are_refused_before_any_call(cli, suite, provider):
    assert "has judged checks" in cli("eval", suite({"input": "x", "task_completion": True}, model="m")).stderr
    assert not provider.received
