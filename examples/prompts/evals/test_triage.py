"""Run it with `pytest evals` or `deepeval test run evals/test_triage.py`."""

from rienda.testing.suites import assert_suite


def test_triage():
    assert_suite("evals/triage.yaml")
