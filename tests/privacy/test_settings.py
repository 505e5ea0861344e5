"""`rienda mask`, the settings, and Presidio."""

import json
from importlib.util import find_spec

import pytest

from rienda.core.errors import SetupError
from rienda.policy import load_policy
from rienda.privacy import check
from tests.privacy.helpers import answer_of, echo, placeholders
from tests.support import missing, rienda, write_policy

RECOGNIZERS = """
recognizers:
  - name: Badges
    supported_language: es
    supported_entity: BADGE
    patterns: [{name: badge, regex: "(?<=badge )[A-Z]{3}[0-9]{3}", score: 0.8}]
  - name: Projects
    supported_language: en
    supported_entity: PROJECT
    deny_list: [Bluebird]
"""


def test_mask_changes_only_the_values(tmp_path):
    done = rienda("mask", cwd=tmp_path, stdin="\ufeffI am Maria Lopez.\n\nNothing else")
    assert done.stdout == f"\ufeffI am {placeholders(done.stdout)[0]}.\n\nNothing else"


def test_mask_gives_offsets_into_the_original_and_names_a_bad_line(tmp_path):
    text = '😀 {"a": "\\u00e9", "to": "ana\\u0040example.com"}'
    lines = f'\ufeff{json.dumps({"text": text})}\r\n\r\n{{"text": ""}}\n{{"txt": 1}}\n'
    done = rienda("mask", "--jsonl", cwd=tmp_path, stdin=lines)
    first, second = map(json.loads, done.stdout.splitlines())
    assert [(each["type"], text[each["start"] : each["end"]]) for each in first["spans"]] == [
        ("EMAIL_ADDRESS", "ana\\u0040example.com")
    ]
    assert second == {"text": "", "spans": []}
    assert done.returncode == 1 and "Line 4" in done.stderr


@pytest.mark.parametrize(
    ("pii", "problem"),
    [
        ({"entities": {"PERSONS": False}}, "Did you mean `PERSON`"),
        ({"entities": {"CASE": {"pattern": "(?<=a)b"}}}, "CASE.pattern` is not valid"),
        ({"entities": {"CASE": {"pattern": "a*"}}}, "matches empty text"),
        ({"entities": {"my case": {"pattern": "a"}}}, "letters, digits and underscores"),
        ({"entities": {"PERSON": {"keep_last": 2}}}, "needs `operator: mask`"),
        ({"presidio": {"min_score": 0.9}}, "needs `engine: presidio`"),
    ],
)
def test_a_bad_setting_is_refused_at_its_line(tmp_path, pii, problem):
    with pytest.raises(SetupError, match=f"line 1: .*{problem}"):
        load_policy(write_policy(tmp_path, pii=pii))


def test_masking_can_be_switched_off(serve, provider):
    serve(pii={"enabled": False}).ask("I am Maria Lopez.")
    assert provider.received[0].last_text == "I am Maria Lopez."


@pytest.fixture
def presidio():
    if not find_spec("presidio_analyzer"):
        missing("the presidio extra is not installed")


@pytest.mark.xdist_group("presidio")
def test_presidio_adds_its_recognizers_a_model_and_the_users_own(presidio, serve, provider, tmp_path):
    import spacy

    model = spacy.blank("en")
    model.add_pipe("entity_ruler").add_patterns([{"label": "GPE", "pattern": "Springfield"}])
    model.to_disk(tmp_path / "model")
    (tmp_path / "own.yaml").write_text(RECOGNIZERS)
    options = {"recognizers": "own.yaml", "models": {"en": "model"}}
    provider.script = echo
    gateway = serve(pii={"engine": "presidio", "presidio": options, "entities": {"CRYPTO": True, "LOCATION": True}})
    text = "Maria Lopez, badge ABC123, of Bluebird in Springfield, pays to 16Yeky6GMjeNkAiNcBY7ZhrLoMSgg1BoyZ today"
    assert answer_of(gateway.ask(text)) == text
    kinds = [each.rpartition("_")[0] for each in placeholders(provider.received[0].last_text)]
    assert kinds == ["PERSON", "BADGE", "PROJECT", "LOCATION", "CRYPTO"]


@pytest.mark.xdist_group("presidio")
@pytest.mark.parametrize(
    ("pii", "problem"),
    [
        ({"presidio": {"recognizers": "absent.yaml"}}, "can't be read"),
        ({"presidio": {"recognizers": "rienda.yaml"}}, "not a list of Presidio's"),
        ({"presidio": {"models": {"es": "es_absent_md"}}}, "spacy download es_absent_md"),
        ({"entities": {"KRYPTO": True}}, "has no recognizer"),
    ],
)
def test_a_fault_in_presidios_settings_is_found_at_the_start(presidio, tmp_path, pii, problem):
    with pytest.raises(SetupError, match=problem):
        check(load_policy(write_policy(tmp_path, pii={"engine": "presidio"} | pii)))
