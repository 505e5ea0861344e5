import pytest

from tests.prompts.files import commit, git, named, write_prompt
from tests.support import eventually, write_policy


@pytest.fixture
def system_sent(provider):
    def ask(gateway):
        assert gateway.post({"prompt": named(user_input="x")}).status_code == 200
        return provider.received[-1].messages[0].text

    return ask


def test_edits_new_versions_and_removals_go_live(serve, tmp_path, system_sent):
    gateway = serve()  # there is no folder yet
    write_prompt(tmp_path, system="One.")
    assert system_sent(gateway) == "One."
    write_prompt(tmp_path, system="Two.")
    eventually(lambda: system_sent(gateway) == "Two.")
    newer = write_prompt(tmp_path, "1.1.0", system="Three.")
    eventually(lambda: system_sent(gateway) == "Three.")
    newer.unlink()
    eventually(lambda: system_sent(gateway) == "Two.")
    assert len({receipt["details"]["prompt"]["hash"] for receipt in gateway.receipts()}) == 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text + "\n  : [",
        lambda text: "",
        lambda text: text.replace("}}", "}"),
        lambda text: text.replace("Good.", "x {{ user_input }}"),
    ],
    ids=["yaml", "empty", "template", "untrusted"],
)
def test_a_broken_edit_keeps_the_last_good_version_and_is_reported(serve, tmp_path, system_sent, caplog, spoil):
    write_prompt(tmp_path, "0.1", system="Old.")
    path = write_prompt(tmp_path, system="Good.")
    gateway = serve()
    path.write_text(spoil(path.read_text()))  # before any request has asked for it
    eventually(lambda: "support-1.0.0.yaml, line" in caplog.text)
    assert system_sent(gateway) == "Good."
    assert gateway.receipts()[-1]["details"]["prompt_fault"]
    assert system_sent(serve()) == "Good."  # a restart forgets nothing


def test_a_copy_of_a_file_does_not_take_over_its_version(serve, tmp_path, system_sent, caplog):
    write_prompt(tmp_path, system="Live.")
    gateway = serve()
    write_prompt(tmp_path, system="Half edited.", file="a copy.yaml")
    eventually(lambda: "support@1.0.0 is also in" in caplog.text)
    assert system_sent(gateway) == "Live."


@pytest.fixture
def project(tmp_path, provider):
    write_policy(tmp_path, provider)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("content: {{ user_input }}", "line 5: `messages.0.content` must be text. Put quotes round"),
        ("content: '{% include \"x\" %}'", "line 5: `messages.0.content` includes another template"),
        ("content: '{{ x|nothing }}'", "No filter named 'nothing'"),
        ("content: x\ntemprature: 1", "line 6: `temprature` is not a setting. Did you mean `temperature`?"),
        ("content: '{{ tone }}'\ntrusted: [tome]", "names `tome`, which no message uses. Did you mean `tone`?"),
    ],
)
def test_a_fault_is_named_with_its_line(cli, project, text, problem):
    (project / "prompts").mkdir()
    (project / "prompts/p.yaml").write_text(f"name: p\nversion: 1.10\nmessages:\n  - role: user\n    {text}\n")
    for command in (["prompts", "check"], ["check"], ["prompts", "render", "p"]):
        done = cli(*command)
        assert done.exit_code == 1
        assert problem in done.output


def test_list_and_render(cli, project):
    write_prompt(project, "1.9")
    write_prompt(project, "1.10", user="{{ a }} {{ b }}")
    assert [(row["version"], row["default"]) for row in cli("prompts", "--json").rows] == [
        ("1.9", False),
        ("1.10", True),
    ]
    assert cli("prompts", "render", "support@1.9", "user_input=a=b").stdout == "[system]\nBe brief.\n[user]\nQ: a=b\n"
    (row,) = cli("prompts", "--json", "render", "support", "a=1", "--variables", "-", stdin='{"b": [2]}').rows
    assert row["messages"][1] == {"role": "user", "content": "1 [2]"}


def test_check_catches_changed_text_outside_git(cli, project):
    path = write_prompt(project)
    assert cli("prompts", "check").exit_code == 0
    path.write_bytes(b"\xef\xbb\xbf# a comment\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("prompts", "check").exit_code == 0
    write_prompt(project, system="Be long.")
    for _ in range(2):
        done = cli("prompts", "check")
        assert done.exit_code == 1
        assert "its version is still 1.0.0" in done.stdout
    assert "-  Be brief.\n+  Be long." in cli("prompts", "diff").stdout
    assert cli("prompts", "check", "--accept").exit_code == cli("check").exit_code == 0


def test_check_catches_changed_text_in_git(cli, project):
    write_prompt(project, file="support.yaml")
    write_prompt(project, "9", draft=True)
    commit(project)
    git(project, "switch", "-c", "change")
    write_prompt(project, "9", "A draft may change.", draft=True)
    assert cli("prompts", "check").exit_code == 0
    write_prompt(project, file="support.yaml", temperature=1)
    assert cli("prompts", "check").exit_code == 1
    commit(project)
    assert cli("prompts", "check").exit_code == cli("prompts", "check", "--since", "main").exit_code == 1
    write_prompt(project, "1.1.0", file="support.yaml", temperature=1)
    assert cli("prompts", "check", "--since", "main").exit_code == 0
    assert "knows no revision" in cli("prompts", "check", "--since", "nowhere").output


def test_diff_shows_what_the_model_would_be_sent_differently(cli, project):
    write_prompt(project, file="support.yaml")
    commit(project)
    write_prompt(project, "1.1.0", "Be brief.\nBe kind.", file="support.yaml", temperature=0.5)
    shown = cli("prompts", "diff", "support").stdout
    assert [line.split(" (")[0] for line in shown.splitlines() if line[0] in "+-"] == [
        "--- support@1.0.0",
        "+++ support@1.1.0",
        "+temperature: 0.5",
        "+  Be kind.",
    ]
    write_prompt(project)
    assert cli("prompts", "diff", "support", "1.0.0", "1.1.0").stdout == shown
    assert cli("prompts", "diff", "support@1.0.0", "support@1.1.0").stdout == shown
