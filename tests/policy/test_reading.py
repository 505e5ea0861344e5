import json

import pytest

from rienda.core.errors import SetupError
from rienda.policy import load_policy
from tests.support import rienda

CLEAN = "task_budget:\n  max_estimated_cost: 0.04\n  deadline_ms: 60000\nmode: observe\n"


def read(tmp_path, text):
    path = tmp_path / "rienda.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_policy(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        f"---\n# 설정\n\n{CLEAN}\ntools:\n",
        CLEAN.replace("0.04", '"4e-2"').replace("60000", "60_000").replace("observe", "Observe"),
        '{\n\t"task_budget": {"max_estimated_cost": 0.04, "deadline_ms": 6e4},\n\t"mode": "observe"\n}',
        CLEAN.replace("0.04", "$0,04").replace("60000", "６0 000 ms").replace("observe", "ｏｂｓｅｒｖｅ"),
        "task_budget:\n  <<: {max_estimated_cost: 0.04, deadline_ms: 1}\n  deadline_ms: 60000\nmode: observe",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    policy = read(tmp_path, text)
    assert (policy.task_budget.max_estimated_cost, policy.task_budget.deadline_ms, policy.mode) == (
        0.04,
        60000,
        "observe",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "mode: observe\ntask_budget:\n  max_step: 3",
            "line 3: `task_budget.max_step` is not a setting. Did you mean `max_steps`?",
        ),
        ("task_budget: {max_estimated_cost: -1}", "line 1: `task_budget.max_estimated_cost` must be a number from 0"),
        ("task_budget: {max_estimated_cost: .nan}", "must be a number"),
        ("task_budget:\n  max_estimated_cost:", "line 2: `task_budget.max_estimated_cost` is empty"),
        ("task_budget: {max_steps: 2.5}", "must be a whole number"),
        ("mode: watch", "must be `enforce` or `observe`"),
        ("mode: observe\nmode: enforce", "line 2: `mode` is set twice"),
        ("mode: [", "not valid YAML"),
        ("- a", "the file must be a mapping"),
        ("providers:\n  a: {base_url: localhost}", "line 2: `providers.a.base_url` must be a URL"),
        ("providers:\n  a: {base_url: 'http://a:80800/v1'}", "has a host or a port that is not valid"),
        ("providers:\n  a: {base_url: 'http://a/v1/chat/completions'}", "must end before /chat/completions"),
        ("providers:\n  a: {base_url: 'http://a', api_key_env: sk-abc}", "the name of an environment variable"),
        ("providers:\n  a: {base_url: 'http://a', api_key_env: $KEY}", "the name of an environment variable"),
        ("providers:\n  a: {base_url: 'http://a', protocols: []}", "`providers.a.protocols` is empty"),
        ("models:\n  m: {fallback: [m]}", "names the model itself"),
        ("task_budget:\n\tmax_steps: 1", "Indent with spaces"),
        ("outage:\n  message: Sorry: we are down", "put quotes round a value"),
        (
            "mode: observe\n---\nauth: keys",
            "line 2: this is not valid YAML: but found another document. A second `---`",
        ),
        ("task_budget: {deadline_ms: 60.000}", "is 60.000, which could be thousands or decimals"),
        ("task_budget:\n  max_estimated_cost: 1,500", "could be thousands or decimals"),
        ("task_budget: {deadline_ms: 60s}", "must be a whole number"),
        ("task_budget: {max_estimated_cost: 0,5}", "a comma ends a value"),
        ("task_budget: {max_steps:2}", "Put a space after the colon"),
        ("max_steps: 3", "It belongs under `task_budget`."),
        ("task_budget: {max_cost: 3}", "Did you mean `max_estimated_cost`?"),
        ("models: {m: {max_tokens: 3}}", "Did you mean `max_output_tokens`? `max_tokens` itself belongs under"),
        ("model: {m: {}}", "Did you mean `models`?"),
        ("approval: true", "belongs under `tools.NAME`."),
        ("pii: false", "such as {enabled: …}"),
        ("pii:\n  allow: Ada Lovelace, Alan Turing", "must be a list, such as [one, another]"),
        (
            "pii:\n  entities:\n    BADGE:\n      pattern: “B-[0-9]+”",
            "line 4: `pii.entities.BADGE.pattern` is in curly",
        ),
        ("tools:\n  “refund”: {approval: true}", "is in curly quotes"),
        ('pii: {entities: {BADGE: {pattern: "B-\\d+"}}}', "Put single quotes"),
        ("mode:\xa0observe\nauth: keys", "Line 1 has a no-break space"),
        ("task_budget:\n\xa0\xa0max_steps: 3", "Line 2 has a no-break space"),
        ("```yaml\nmode: observe\n```", "Line 1 is a Markdown code fence"),
        ('{\n// ours\n"mode": "observe"}', "Line 2 is a comment"),
        ("providers:\n  a: {}", "needs `base_url`"),
        ("models:\n  m: {provider: opnai}", "line 2: `models.m.provider` names no provider. Did you mean `openai`?"),
        ("models:\n  m: {price: {input: 1}}", "needs `output`"),
        ("models:\n  m:\n    fallback: [n]", "line 3: `models.m.fallback` names `n`"),
        pytest.param("tools: " + "[" * 100_000, "nesting depth", id="deep"),
        ("# año".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(SetupError) as error:
        read(tmp_path, text)
    assert "rienda.yaml" in str(error.value)
    assert message in str(error.value)


@pytest.mark.parametrize("message", ["Back soon 🙏 잠시만요", r"\ud83d\ude4f"])
def test_json_keeps_its_escapes(tmp_path, message):
    assert read(tmp_path, json.dumps({"outage": {"message": message}})).outage.message == message


def test_no_break_spaces_round_a_name_or_a_value_are_dropped(tmp_path):
    policy = read(tmp_path, "tools:\n  \xa0refund: {approval: true}\npii:\n  allow:\n  - Ada\xa0\n  - 'Bo '")
    assert policy.tools["refund"].approval and policy.pii.allow == ("Ada", "Bo ")


def test_one_name_is_a_list_of_one(tmp_path):
    assert read(tmp_path, "models: {big: {fallback: small}, small: {}}").models["big"].fallback == ("small",)


def test_the_file_may_end_in_yml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rienda.yml").write_text(CLEAN)
    assert load_policy().task_budget.max_estimated_cost == 0.04


def test_only_a_written_null_lifts_a_limit(tmp_path):
    assert read(tmp_path, "task_budget: {max_estimated_cost: null}").task_budget.max_estimated_cost is None


def test_init_writes_a_file_that_check_accepts_and_serve_refuses_once_broken(tmp_path):
    assert rienda("init", cwd=tmp_path).returncode == 0
    assert "already there" in rienda("init", cwd=tmp_path).stderr
    assert "$5.00 a run" in rienda("check", cwd=tmp_path).stdout
    (tmp_path / "rienda.yaml").write_text("loop: {}")
    for command in ("check", "serve"):
        done = rienda(command, cwd=tmp_path)
        assert (done.returncode, "Did you mean `loops`?" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
