import gzip
import json

import pytest
from click.testing import CliRunner

from rienda.cli import main
from rienda.testing import Reply
from tests.support import every_protocol


def messages(steps, stuck=True):
    made = [{"role": "user", "content": "¿Dónde está?"}]
    for n in range(steps):
        function = {"name": "search", "arguments": json.dumps({"page": 0 if stuck else n})}
        made.append({"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": function}]})
        made.append({"role": "tool", "tool_call_id": f"c{n}", "content": "없음"})
    return made


RUNS = [{"id": "stuck", "messages": messages(9)}, {"id": "good", "messages": messages(9, stuck=False)}]
LINES = "".join(json.dumps(run, ensure_ascii=False) + "\n" for run in RUNS)


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content, *options):
        (tmp_path / "runs").write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(main, ["replay", "runs", *options])

    return run


def stops(done):
    assert done.exit_code == 0, done.output
    return [(row["id"], row["stopped_after"], row["reason"]) for row in map(json.loads, done.stdout.splitlines())]


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(LINES, id="lines"),
        pytest.param("\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n").rstrip(), id="from Windows"),
        pytest.param(gzip.compress(LINES.encode(), mtime=0), id="gzip"),
        pytest.param(json.dumps(RUNS), id="array"),
        pytest.param(json.dumps(RUNS, indent=2), id="indented array"),
        pytest.param("\n".join(json.dumps(run, indent=2) for run in RUNS), id="indented objects"),
        pytest.param(f"# Monday\n```json\n{json.dumps(RUNS, indent=2)}\n```\n", id="copied from a chat"),
        pytest.param(LINES.replace('"assistant"', '"Assistant"'), id="capitals"),
        pytest.param(LINES.replace('"없음"', '{"rows": NaN}'), id="results as objects"),
        pytest.param(LINES.replace("없음", "\\ud83d"), id="half an emoji"),
        pytest.param(LINES.replace("tool_call_id", "name"), id="results without ids"),
    ],
)
def test_runs_are_read_however_they_were_saved(replay, content):
    assert stops(replay(content, "--json")) == [("stuck", 4, "loop"), ("good", None, None)]


@pytest.mark.parametrize("content", [json.dumps(messages(9), indent=1), "\n".join(map(json.dumps, messages(9)))])
def test_bare_messages_are_one_run(replay, content):
    assert stops(replay(content, "--json")) == [("1", 4, "loop")]


@every_protocol
@pytest.mark.parametrize("pages", [1, 3, 99])
def test_replay_stops_a_run_where_the_gateway_does(serve, provider, replay, protocol, pages):
    def record(**settings):
        agent = serve(**settings).agent(protocol)
        provider.script = lambda received: Reply(tools=[("search", {"page": len(agent.steps) % pages})] * 2)
        agent.work(lambda name, arguments: f"Page {arguments['page']}.", limit=14)
        return agent

    recorded, live = record(loops={"enabled": False}), record()
    expected = (None, None) if live.steps[-1].calls else (len(live.steps) - 1, "loop")
    assert stops(replay(json.dumps({"id": 7, "messages": recorded.history}), "--json")) == [(7, *expected)]
    assert (expected[0] is None) == (pages == 99)


def test_the_settings_fixed_rules_apply(replay, tmp_path):
    (tmp_path / "rienda.yaml").write_text("loops: {max_repeats: 2}\ntask_budget: {max_steps: 5}")
    assert stops(replay(LINES, "--json")) == [("stuck", 2, "loop"), ("good", 5, "steps")]


def test_a_person_is_shown_what_would_have_been_stopped_and_saved(replay):
    shown = replay(LINES).stdout
    assert shown.splitlines()[1].split()[:4] == ["stuck", "9", "3", "4"]
    assert "Runs: 2. Would have been stopped: 1." in shown
    assert "Saved: 5 of 18 model calls" in shown


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no runs"),
        (LINES + "oops\n", "line 3: this is not JSON"),
        (LINES[:99] + "\n" + LINES, "line 1: this is not JSON"),
        (LINES + '\n{"id": "x"}', "line 4, run 3: a run needs `messages`"),
        ('{"messages": [{"role": "robot"}]}', "has the role 'robot'"),
        ('{"messages": [{"role": "user", "content": 5}]}', "wrong shape"),
        ("[" * 100_000, "nested too deep"),
        (LINES.encode("utf-16"), "not UTF-8"),
        (gzip.compress(LINES.encode())[:-20], "damaged gzip"),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_an_error_that_names_the_cause(replay, content, cause):
    done = replay(content)
    assert done.exit_code == 1
    assert cause in done.output
