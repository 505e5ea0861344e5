"""Each YAML block is a valid settings file, prompt or suite, each JSON block is JSON, and each Python block runs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from rienda.evals.suite import load_suite
from rienda.policy import load_policy
from rienda.prompts.prompt import Prompt
from tests.docs.pages import PAGES, ROOT, blocks, each_page
from tests.support import missing


def providers_of(settings):
    """A page about models needn't repeat the providers that they name."""
    named = {(model or {}).get("provider") for model in settings.get("models", {}).values()} - {None}
    return {name: {"base_url": "https://example.com/v1"} for name in named}


@each_page([page for page in PAGES if blocks(page, "yaml", "json")])
def test_each_file_that_a_page_shows_is_valid(page, tmp_path):
    path = tmp_path / "block.yaml"
    for text in blocks(page, "json"):
        json.loads(text)
    for text in blocks(page, "yaml"):
        path.write_text(text, "utf-8")
        keys = yaml.safe_load(text)
        if "messages" in keys:
            Prompt(path, text.encode())
        elif "cases" in keys:
            load_suite(path)
        else:
            if "providers" not in keys:
                path.write_text(f"{text}providers: {json.dumps(providers_of(keys))}", "utf-8")
            load_policy(path)


@each_page([page for page in PAGES if blocks(page, "python")])
def test_the_python_that_a_page_shows_runs(page, provider, tmp_path):
    """In a reader's project: the manual's prompt and contract, and a client that points at the simulated provider."""
    code = "\n".join(blocks(page, "python"))
    if "Sandbox" in code and not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts" / "support.yaml").write_text(blocks(ROOT / "docs" / "prompts.md", "yaml")[0], "utf-8")
    shutil.copy(ROOT / "examples" / "signup_contract.json", tmp_path / "contract.json")
    clients = {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1")}
    variables = os.environ | clients | {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none"}
    done = run_excerpt(code, cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.stderr


def test_a_wrong_keyword_is_noticed_after_a_name_that_is_the_readers():
    assert "max_price" in run_excerpt("agent.start()\nrienda.run(max_price=1)").stderr


def run_excerpt(code, **options):
    command = [sys.executable, Path(__file__).with_name("run_excerpt.py")]
    return subprocess.run(command, input=code, capture_output=True, encoding="utf-8", **options)
