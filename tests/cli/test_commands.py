"""What holds for every command."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rienda.cli import main
from tests.support import missing, write_policy
from tests.telemetry.commands import rienda


@pytest.mark.parametrize(
    "line",
    [
        "keys list --config {} --json",
        "keys --json --config {} list",
        "--config={} --json keys list",
        "--config {} keys --json",
    ],
)
def test_shared_options_go_anywhere_and_a_topic_lists_by_default(tmp_path, line):
    config = write_policy(tmp_path / "elsewhere")
    rienda("keys", "create", "bot", "--daily-cost", "$0,5", cwd=config.parent)
    key = json.loads(rienda(*line.format(config).split(), cwd=tmp_path).stdout)
    assert (key["name"], key["daily_cost"]) == ("bot", 0.5)


@pytest.mark.parametrize(
    "command",
    ["runs", "receipts", "keys", "approvals", "unknowns", "tickets", "knowledge", "cache", "prompts", "shadow"],
)
def test_with_no_data_a_person_is_told_so_and_a_program_gets_no_rows(tmp_path, command):
    told, rows = rienda(command, cwd=tmp_path), rienda(command, "--json", cwd=tmp_path)
    assert (told.exit_code, rows.exit_code, rows.stdout) == (0, 0, "")
    assert told.stdout.endswith(".\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serv", "Did you mean `serve`?"),
        ("runs --config absent.yaml", "`rienda init` writes one"),
        ("runs \udcff", "not text in UTF-8"),
        (f"receipts --limit {10**30}", "--limit"),
        ("eval suite.csv --threshold nan", "a share from 0 to 1"),
        ("run --max-cost 1,500 true", "could be thousands or decimals"),
        ("init --config absent/rienda.yaml", "Name another file"),
    ],
)
def test_a_wrong_argument_is_explained(tmp_path, line, message):
    done = rienda(*line.split(), cwd=tmp_path)
    assert done.exit_code and message in done.stderr


def test_init_says_where_the_data_from_before_it_stays(tmp_path):
    assert rienda("init", "--config", "first.yaml", cwd=tmp_path).stderr == ""
    rienda("keys", "create", "bot", cwd=tmp_path)
    assert f"stay in {tmp_path / 'state' / 'rienda'}" in rienda("init", cwd=tmp_path).stderr


def test_mask_reads_rows_however_they_were_saved(tmp_path):
    write_policy(tmp_path, pii={"entities": {"PERSON": False}})
    saved = '\ufeff```json\r// ours\r[\r{"text": "a@example.com"},\r{"text": "b"}\r]\r```'
    done = CliRunner().invoke(main, ["mask", "--jsonl", "--config", str(tmp_path / "rienda.yaml")], saved.encode())
    assert [len(json.loads(line)["spans"]) for line in done.stdout.splitlines()] == [1, 0]


def test_help_is_a_word_too(tmp_path):
    assert rienda("help", "keys", "create", cwd=tmp_path).stdout == rienda("keys", "create", "-h", cwd=tmp_path).stdout


def test_check_finds_a_data_folder_that_cant_be_made(tmp_path):
    write_policy(tmp_path, data_dir="rienda.yaml/data")
    assert "which can't be written" in rienda("check", cwd=tmp_path).stderr


def init(tmp_path, stdout, **variables):
    command = [sys.executable, "-m", "rienda", "init", "--config", "설정.yaml"]
    variables = os.environ | {"PYTHONUNBUFFERED": ""} | variables
    return subprocess.run(command, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, text=True, env=variables)


def test_a_closed_pipe_ends_in_silence(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        assert init(tmp_path, pipe).stderr == ""


def test_a_full_disk_is_named(tmp_path):
    if not os.path.exists("/dev/full"):
        missing("this system has no /dev/full")
    with open("/dev/full", "w") as full:
        done = init(tmp_path, full)
    assert (done.returncode, done.stderr) == (1, "Error: Input or output: No space left on device.\n")


def test_a_terminal_that_lacks_a_character_gets_the_rest(tmp_path):
    assert init(tmp_path, subprocess.PIPE, PYTHONIOENCODING="latin-1").stdout.startswith("Wrote ??.yaml.")


@pytest.mark.parametrize(
    ("line", "needless"),
    [("--help", {"asyncio", "msgspec", "rich"}), ("runs --json", {"rienda.assembly", "yaml", "rich", "numpy"})],
)
def test_a_command_imports_only_what_it_needs(tmp_path, line, needless):
    command = [sys.executable, "-X", "importtime", "-m", "rienda", *line.split()]
    trace = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in trace.splitlines()}
    assert "click" in imported and not needless & imported
