import json
import os
import signal
import subprocess
import sys

import pytest

from rienda.testing import Reply
from tests.support import rienda, write_policy

SPENDER = """
import json, os, sys, urllib.request
body = json.dumps({"model": sys.argv[1], "max_tokens": 1000, "messages": [{"role": "user", "content": "hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
try:
    for number in range(30):
        headers = {"x-rienda-run": f"escape{number}"} if number % 2 else {}
        urllib.request.urlopen(urllib.request.Request(url, body, headers))
except urllib.error.HTTPError as error:
    os.write(1, b"%d " % error.code)
"""


def test_a_program_and_its_children_are_one_capped_run(provider, tmp_path):
    provider.script = lambda received: Reply(output_tokens=1000)
    write_policy(tmp_path, provider)
    (tmp_path / "spender.py").write_text(SPENDER)
    both = f"{sys.executable} spender.py m & {sys.executable} spender.py m; wait"
    done = rienda("run", "--max-cost", "0.05", "--name", "job", "--", "sh", "-c", both, cwd=tmp_path)
    assert (done.returncode, done.stdout.split()) == (3, ["402", "402"])
    assert 0.04 < provider.bill <= 0.05
    assert "of $0.0500" in done.stderr
    assert json.loads(rienda("runs", "job", "--json", cwd=tmp_path).stdout)["cost"] == pytest.approx(provider.bill)
    told = rienda("runs", "job", cwd=tmp_path).stdout
    assert "escape1" in told and "budget_exhausted" in told


def test_with_no_settings_the_program_keeps_its_own_provider_and_a_nested_run_counts_once(provider, tmp_path):
    (tmp_path / "spender.py").write_text(SPENDER)
    inner = [sys.executable, "-m", "rienda", "run", sys.executable, "spender.py", "gpt-4o"]
    done = rienda("run", "--name", "job", *inner, cwd=tmp_path, env={"OPENAI_BASE_URL": provider.url})
    assert done.returncode == 0, done.stderr
    run = json.loads(rienda("runs", "job", "--json", cwd=tmp_path).stdout)
    assert (run["model_calls"], run["cost"]) == (30, pytest.approx(provider.bill))
    assert not (tmp_path / ".rienda").exists()


@pytest.mark.parametrize(
    ("command", "code"), [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["no-such"], 127)]
)
def test_the_exit_code_is_the_programs(tmp_path, command, code):
    assert rienda("run", "--deadline", "1h30m", *command, cwd=tmp_path).returncode == code


def test_signals_are_passed_on(tmp_path):
    waits = "import signal, sys, time; signal.signal(15, lambda *_: sys.exit(9)); print(flush=True); time.sleep(60)"
    command = [sys.executable, "-m", "rienda", "run", sys.executable, "-c", waits]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.kill(process.pid, signal.SIGTERM)
    assert process.returncode == 9


@pytest.mark.parametrize("options", [("--deadline", "soon"), ("--max-cost", "nan"), ("--max-cost", "-1")])
def test_a_bad_limit_is_refused(tmp_path, options):
    done = rienda("run", *options, "true", cwd=tmp_path)
    assert done.returncode == 2 and options[0] in done.stderr


def test_the_demo_shows_the_warning_the_stop_the_closing_answer_and_the_receipts(tmp_path):
    done = rienda("demo", cwd=tmp_path, stdin="")
    assert done.returncode == 0, done.stderr
    for shown in ("Rienda warns the model", "[Stopped by Rienda: loop.", "402", "closing answer: loop"):
        assert shown in done.stdout
    assert not list(tmp_path.iterdir())


def test_limits_that_are_only_observed_are_not_passed_off_as_a_cap(tmp_path):
    write_policy(tmp_path, mode="observe")
    assert "not applied" in rienda("run", "--max-cost", "1", "true", cwd=tmp_path).stderr
