import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from rienda.guards.loops.endless import Endless
from rienda.guards.loops.sequence import ToolSequence
from rienda.guards.loops.steps import Fingerprints
from rienda.guards.loops.tally import Rules, Tally
from rienda.guards.loops.texts import reports_failure, steady
from rienda.policy import Policy
from rienda.policy.tools import Tool


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("at 2027-01-04 23:59:59,120 idle", "at 2027-01-05 00:00:01,7 idle"),
        ("2027-01-04T11:30:01+00:00", "2027-01-04T11:30:09+00:00"),
        ("[9:59:58] idle", "[10:00:01] idle"),
        ('{"ts": 1799062201.5}', '{"ts": 1799062207.25}'),
        ('{"created":1799062201000}', '{"created":1799062209312}'),
        ("PID: 41", "PID: 4242"),
        ("Process 311 exited", "Process 9312 exited"),
        ('{"requestId": "abcDEF"}', '{"requestId": "xyz"}'),
        ("see req_011CTx8aB", "see req_9ZZkq7Lm"),
        ("request 8f3a91c2 is empty", "request 77b0e4d1 is empty"),
        ('{"request": "8f3a91c2"}', '{"request": "77b0e4d1"}'),
        ("trace-id=ab12", "trace-id=ff90"),
        ("took 12ms", "took 1.2 s"),
        ("real 0m1.204s", "real 1m0.3s"),
        ("done in 3.2 seconds", "done in 14 seconds"),
        ("tardó 3 segundos", "tardó 12 segundos"),
        ("3초 걸림", "12초 걸림"),
        ('{"duration_ms": 12}', '{"duration_ms": 340}'),
        ("<Row at 0x7f3a91c2d0>", "<Row at 0x7f3b00e4a8>"),
        ("Error 5f0c2e1a-77b0-4d1e, attempt 1", "Error a90c2e1b-12b0-4d1f, attempt 2"),
        ("row\n" * 9000 + "in 9.5s", "row\n" * 9000 + "in 10.25s"),
    ],
    ids=lambda text: text[-24:],
)
def test_what_changes_by_itself_makes_no_new_result(one, other):
    assert steady(one, reports_failure(one)) == steady(other, reports_failure(other))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("40% done", "50% done"),
        ("step 3/10", "step 4/10"),
        ("ETA 50s", "ETA 40s"),
        ("50 seconds remaining", "40 seconds remaining"),
        ("processed 120 rows", "processed 240 rows"),
        ("3 steps", "4 steps"),
        ('{"requests": 3}', '{"requests": 4}'),
        ("due 2027-01-04", "due 2027-01-05"),
        ('{"id": "5f0c2e1a-77b0-4d1e"}', '{"id": "a90c2e1b-12b0-4d1f"}'),
        ("row\n" * 5000 + "1" + "row\n" * 5000, "row\n" * 5000 + "2" + "row\n" * 5000),
    ],
    ids=lambda text: text[-24:],
)
def test_progress_makes_a_new_result(one, other):
    assert steady(one, False) != steady(other, False)


@pytest.mark.parametrize(
    "text", ["KeyError: 'a'", "exit code 2", "2 failed", "No se pudo abrir", "파일을 찾을 수 없습니다"]
)
def test_failures_are_known_by_their_words(text):
    assert reports_failure(text)


@pytest.mark.parametrize("text", ['{"error": null}', '{"error": ""}', "9 passed, 0 failed", "0 errors", "exit code 0"])
def test_the_absence_of_a_failure_is_not_one(text):
    assert not reports_failure(text)


calls = st.lists(st.tuples(st.sampled_from(["a", "b c", "d " * 300]), st.sampled_from(["ok", "Error", "x" * 5000])))


@settings(max_examples=40)
@given(calls)
def test_no_stop_comes_without_a_warning_before_it(steps):
    sequence, warned = ToolSequence(Policy()), False
    for argument, result in steps * 3:
        verdict = sequence.add("tool", json.dumps({"a": argument}), result)
        assert warned or not verdict.stop
        warned = warned or bool(verdict.warning)


@settings(max_examples=40)
@given(calls, st.integers(1, 12))
def test_any_short_cycle_is_stopped_whatever_came_before(before, length):
    sequence = ToolSequence(Policy())
    for argument, result in before:
        sequence.add("tool", argument, result)
    assert any(sequence.add("page", str(n % length), f"page {n % length}").stop for n in range(20))


@settings(max_examples=40)
@given(calls)
def test_a_new_result_of_a_new_call_is_never_stopped(before):
    sequence = ToolSequence(Policy())
    for argument, result in before * 4:
        sequence.add("tool", argument, result)
    assert not sequence.add("other", "{}", "news").stop


def test_each_new_repetition_gets_a_warning_of_its_own():
    sequence = ToolSequence(Policy())
    assert [bool(sequence.add(tool, "{}", tool).warning) for tool in "aaabbb"] == [False, False, True] * 2


def test_an_agent_may_wait_in_one_step_and_look_in_the_next():
    sequence = ToolSequence(Policy())
    for n in range(1, 16):
        assert sequence.add("sleep", "10", "", now=n * 10.5) == ("", None)
        assert sequence.add("status", "{}", "pending", now=n * 10.5 + 0.1) == ("", None)


@pytest.mark.parametrize("cycle", [1, 3])
def test_slow_repeats_pass_for_polling_only_so_long_where_no_model_is_seen(cycle):
    sequence = ToolSequence(Policy())
    verdicts = [sequence.add("look", str(n % cycle), "Sunny", now=20 * n + 1) for n in range(45)]
    assert not any(map(any, verdicts[:30])) and verdicts[-1].stop


def test_polling_that_shows_progress_or_is_declared_has_no_such_end():
    sequence = ToolSequence(Policy(tools={"inbox": Tool(polling=True)}))
    assert not any(any(sequence.add("job", "{}", f"{n // 20} of 5", now=20 * n + 1)) for n in range(100))
    assert not any(any(sequence.add("inbox", "{}", "empty", now=20 * n + 1)) for n in range(100, 200))


def test_what_is_stored_on_each_turn_stays_small():
    tally, prints = Tally(), Fingerprints(Policy())
    for n in range(500):
        tally.add(prints.step(prints.call("write", f"{n} " * 400), str(n)), Rules())
    assert len(msgpack.encode(tally)) < 700


@pytest.mark.parametrize("phrase", ["그리고 또 ", "\n", "0, ", "A long thought, never the last. " * 20 + "So: "])
def test_every_endless_repetition_is_cut_in_the_end(phrase):
    endless, text = Endless(), "It begins well. " + phrase * 100_000
    assert any(endless.look(text[max(end - 2048 * 4, 0) : end]) for end in range(512, 60_000, 512))
