"""Follows docs/rollout.md, with the simulated provider in place of a real one."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from rienda.testing.provider import PRICE
from tests.support import GatewayProcess, http
from tests.telemetry.commands import rienda

GUIDE = Path(__file__).parents[2] / "docs" / "rollout.md"
AGENT = """
import os, urllib.request
body = b'{"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}'
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
"""


def pointed_at(provider, text):
    settings = yaml.safe_load(text)
    models = {"gpt-4o": settings.get("models", {}).get("gpt-4o", {}) | {"price": PRICE}, "vectors": {"price": PRICE}}
    ours = {"providers": {"main": {"base_url": provider.url}}, "models": models, "embedder": {"model": "vectors"}}
    return json.dumps(settings | ours)


def test_every_command_of_the_guide_works(provider, tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)
    (tmp_path / "handbook").mkdir()
    (tmp_path / "handbook" / "returns.md").write_text("Returns are free for 30 days.")
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = {}
    with ExitStack() as serving:
        for language, text in re.findall(r"```(sh|yaml)\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL):
            if language == "yaml":
                (path := tmp_path / text.split()[1]).parent.mkdir(exist_ok=True)
                path.write_text(pointed_at(provider, text) if path.name == "rienda.yaml" else text)
                continue
            for line in text.splitlines():
                if line == "rienda serve":  # on a free port
                    serving.close()
                    gateway = serving.enter_context(GatewayProcess(tmp_path / "rienda.yaml"))
                    assert http.get(gateway.url).status_code == 401
                elif "|" in line or " -- " in line:
                    printed[line] = subprocess.check_output(line, shell=True, cwd=tmp_path, env=variables, text=True)
                else:
                    done = rienda(*line.split()[1:], cwd=tmp_path)
                    assert done.exit_code == 0, f"{line}\n{done.output}"
                    printed[line] = done.stdout

    assert "Hello" in printed["rienda runs trial"]
    assert "Hello" in printed["rienda report weekly --section sample"]
    assert "Prompts that no case covers\nNone." in printed["rienda report monthly"]
    assert "recorded" in printed["rienda breakeven"]
