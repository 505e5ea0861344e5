"""The base install from a wheel, in an environment of its own, away from the checkout."""

import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import httpx2
import pytest

from rienda.cli import COMMANDS
from tests.support import missing, write_policy

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]

pytestmark = pytest.mark.xdist_group("install")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment's folder. The wheel is built from the source archive, so both are tested."""
    if not find_spec("uv"):
        missing("uv is not installed")
    folder = tmp_path_factory.mktemp("installed")

    def uv(*args):
        done = subprocess.run([*UV, *args], cwd=folder, capture_output=True, text=True)
        if "Failed to fetch" in done.stderr:
            missing("the package index can't be reached")
        assert done.returncode == 0, done.stderr

    uv("build", "--out-dir", ".", ROOT)
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", "--compile-bytecode", "-c", ROOT / "constraints.txt", *folder.glob("*.whl"))
    return folder / "env"


@pytest.fixture
def run(installed, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", f"{installed / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def run(*command, stdin="", code=0):
        done = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, encoding="utf-8")
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    return run


def files_under(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix != ".pyc" and path.name[0] != "."}


def test_the_wheel_has_every_file_of_the_package(installed):
    (package,) = installed.glob("lib/*/site-packages/rienda")
    assert files_under(package) == files_under(ROOT / "src" / "rienda")


def test_the_first_commands_work(run):
    assert "[Stopped by Rienda: loop." in run("rienda", "demo")
    run("rienda", "init")
    assert "is valid" in run("rienda", "check")
    masked = run("rienda", "mask", stdin="My name is Maria Lopez, on 010-1234-5678.")
    assert re.fullmatch(r"My name is PERSON_\w+, on PHONE_NUMBER_\w+\.", masked)


def test_every_command_and_python_name_loads(run):
    modules = [f"rienda.cli.{place.partition(':')[0]}" for place, _ in COMMANDS.values()]
    run("python", "-c", f"from rienda import *; import {', '.join(modules)}, rienda.testing.suites")


def test_the_gateway_serves_a_call_and_the_dashboard(run, provider, tmp_path):
    write_policy(tmp_path, **provider.settings() | {"models": {}})  # so the price comes from the price list
    command = ["rienda", "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            link = next(line.strip() for line in gateway.stdout if line.strip().startswith("http"))
            with httpx2.Client(base_url=httpx2.URL(link).join("/"), trust_env=False, follow_redirects=True) as client:
                question = {"model": "gpt-4o", "messages": [{"role": "user", "content": "I am Maria Lopez."}]}
                assert float(client.post("/v1/chat/completions", json=question).headers["x-rienda-cost"]) > 0
                assert b"Maria" not in provider.received[-1].raw
                assets = re.findall(r'(?:href|src)="([^"]*static/[^"]*)"', client.get("/").raise_for_status().text)
                assert assets and all(client.get(asset).raise_for_status().content for asset in assets)
        finally:
            gateway.terminate()


@pytest.mark.parametrize(
    ("extra", "settings"),
    [
        ("mcp", {"mcp_servers": {"files": {"command": ["true"]}}}),
        ("presidio", {"pii": {"engine": "presidio"}}),
        ("semantic", {"models": {"gpt-4o": {"cache": "semantic"}}}),
        ("tracing", {"telemetry": {"phoenix": "http://127.0.0.1:6006"}}),
        ("evals", {"models": {"gpt-4o": {"shadow": {"model": "o3", "judge": "o3"}}, "o3": {}}}),
        ("knowledge", {"knowledge": {"limit": 3}}),
    ],
)
def test_a_setting_whose_extra_is_missing_fails_at_start_with_the_command(run, tmp_path, extra, settings):
    write_policy(tmp_path, **settings)
    said = run("rienda", "serve", "--port", "0", code=1)
    assert f"'rienda[{extra}]'" in said and "Traceback" not in said


def test_that_command_adds_the_extra(run, tmp_path):
    write_policy(tmp_path, stores={"state": "redis://127.0.0.1"})
    program, *args = shlex.split(run("rienda", "check", code=1).partition("run: ")[2])
    assert program == "uv"  # this environment has no pip
    run(*UV, *args)
    run("python", "-c", "import rienda.store.redis.ledger")
