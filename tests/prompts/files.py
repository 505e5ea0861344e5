import json
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from rienda.cli import main


def write_prompt(folder, version="1.0.0", system="Be brief.", user="Q: {{ user_input }}", file=None, **more):
    more = {"name": "support", "model": "m"} | more
    path = folder / "prompts" / (file or f"{more['name']}-{version}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    path.write_text(yaml.safe_dump({"version": version, "messages": messages} | more, allow_unicode=True), "utf-8")
    return path


def named(version=None, **variables):
    return {"id": "support", "variables": variables} | ({"version": version} if version else {})


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Change the prompts")


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in `tmp_path`, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*arguments, stdin=None):
        done = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        done.rows = [json.loads(line) for line in done.stdout.splitlines()] if "--json" in arguments else None
        return done

    return run
