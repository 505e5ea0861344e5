"""examples/prompts, through each door that it is written for."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rienda.testing import Reply
from rienda.testing.provider import PRICE
from rienda.testing.suites import assert_suite
from tests.evals.judging import need_deepeval, verdict, with_deepeval
from tests.prompts.files import commit
from tests.support import missing, write_policy

EXAMPLE = Path(__file__).parents[2] / "examples/prompts"
WORKFLOW = EXAMPLE / ".github/workflows/prompts.yml"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def triage(received):
    """A model that keeps to the format only if the prompt asks for it."""
    if received.request.model == "judge":
        return verdict(received, 0.9)
    team = "shipping" if "paquete" in received.last_text else "account" if "비밀" in received.last_text else "billing"
    return Reply(json.dumps({"team": team, "reply": "Sorry."}) if "in JSON" in received.messages[0].text else team)


@pytest.fixture
def project(tmp_path, provider, monkeypatch):
    need_deepeval()
    provider.script = triage
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".rienda"))
    models = {name: {"price": PRICE} for name in ("gpt-4o-mini", "judge")}
    write_policy(tmp_path, provider, models=models, evals={"judge": "judge"})
    monkeypatch.chdir(tmp_path)
    return tmp_path


def worsen(project, version="1.1.0"):
    path = project / "prompts/triage.yaml"
    path.write_text(path.read_text().replace("in JSON", "freely").replace("1.0.0", version))


@with_deepeval
def test_a_suite_runs_under_pytest(project):
    assert assert_suite("evals/triage.yaml").count("pass") == 5
    worsen(project)
    with pytest.raises(AssertionError, match="json_schema: the answer is not JSON"):
        assert_suite("evals/triage.yaml")


@with_deepeval
def test_deepeval_is_told_to_send_no_telemetry(project, cli, monkeypatch):
    monkeypatch.delenv("DEEPEVAL_TELEMETRY_OPT_OUT")
    assert cli("eval", "evals/triage.yaml").exit_code == 0
    from deepeval.telemetry import telemetry_opt_out

    assert telemetry_opt_out()


def test_a_suite_runs_under_deepeval_test_run(project):
    (project / "evals/test_both.py").write_text(
        (project / "evals/test_triage.py").read_text()
        + '\n\ndef test_worse():\n    assert_suite("evals/triage.yaml", prompt="worse")\n'
    )
    text = (project / "prompts/triage.yaml").read_text()
    (project / "prompts/worse.yaml").write_text(text.replace("in JSON", "freely").replace("triage", "worse"))
    env = os.environ | {"PATH": PATH, "COLUMNS": "200", "DEEPEVAL_TELEMETRY_OPT_OUT": "1"}
    done = subprocess.run(["deepeval", "test", "run", "evals/test_both.py"], env=env, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "1 failed" in done.stdout
    assert "1 passed" in done.stdout
    assert "triage: no-promises" in done.stdout  # a row of DeepEval's own table
    assert "Pass Rate: 50.0%" in done.stdout


def test_the_workflow_passes_actionlint():
    if not shutil.which("actionlint"):
        missing("actionlint is not on PATH")
    done = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_workflows_commands_stop_a_worsened_prompt(project):
    suite = project / "evals/triage.yaml"
    suite.write_text(suite.read_text().partition("  - id: no-promises")[0])  # spares importing DeepEval
    commit(project)
    base = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["gate"]["steps"]
    check, evaluate = [step["run"] for step in steps if "rienda " in step.get("run", "")]

    def run(script):
        env = os.environ | {"PATH": PATH, "BASE": base, "GITHUB_STEP_SUMMARY": "summary.md"}
        return subprocess.run(["bash", "-e", "-c", script], env=env, capture_output=True).returncode

    prompt = project / "prompts/triage.yaml"
    prompt.write_text(prompt.read_text().replace("kind", "warm"))
    commit(project)
    assert (run(check), run(evaluate)) == (1, 0)
    worsen(project)
    commit(project)
    assert (run(check), run(evaluate)) == (0, 1)
    assert "the pass rate has regressed" in (project / "summary.md").read_text()
    assert (project / "results/evals.xml").exists()
