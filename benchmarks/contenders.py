"""Starts Rienda and its peers in front of one provider."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM won't start without one
QUIET = ["LOCAL_MODEL_COST_MAP", "OFFLINE_MODE", "TELEMETRY_DISABLED", "DISABLE_LATEST_RELEASE_CHECK"]
OFFLINE = {f"LITELLM_{name}": "true" for name in QUIET} | {"HF_HUB_OFFLINE": "1", "LITELLM_MASTER_KEY": KEY}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@dataclass
class Server:
    url: str
    process: psutil.Process
    start_s: float

    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def cpu_s(self) -> float:
        return sum(sum(member.cpu_times()[:4]) for member in self._family())

    def resident_mb(self) -> float:
        return sum(member.memory_info().rss for member in self._family()) / 1e6


@contextmanager
def started(command: list[str], folder: Path, health: str = "/health") -> Iterator[Server]:
    """`{port}` in the command stands for a free port."""
    port, began = free_port(), time.monotonic()
    url, direct = f"http://127.0.0.1:{port}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [part.replace("{port}", str(port)) for part in command]
    with (log := folder / f"{port}.log").open("w") as sink:
        process = psutil.Popen(command, cwd=folder, env=os.environ | OFFLINE, stdout=sink, stderr=subprocess.STDOUT)
    try:
        while True:
            with suppress(OSError), direct.open(url + health):
                break
            if process.poll() is not None or time.monotonic() - began > 300:
                sys.exit(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.01)
        yield Server(url, process, time.monotonic() - began)
    finally:
        process.terminate()
        process.wait()


def instant_provider() -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("instant_provider.py").absolute()), "{port}"]


def rienda(folder: Path, name: str, provider: str, **settings: object) -> list[str]:
    models = {"m": {"price": {"input": 0.15, "output": 0.6}}}
    base = {"data_dir": name, "providers": {"main": {"base_url": f"{provider}/v1"}}, "models": models}
    (config := folder / f"{name}.yaml").write_text(json.dumps(base | {"key_budget": {"daily_cost": 10_000}} | settings))
    return [sys.executable, "-m", "rienda", "serve", "--config", str(config), "--port", "{port}"]


def smg(program: str, provider: str) -> list[str]:
    options = f"""launch --backend openai --worker-urls {provider} --host 127.0.0.1 --port {{port}} --policy round_robin
        --prometheus-host 127.0.0.1 --prometheus-port {free_port()} --history-backend none
        --disable-tokenizer-autoload --log-level error"""
    return [program, *options.split()]


def litellm(program: str, folder: Path, provider: str) -> list[str]:
    model = {
        "model_name": "m",
        "litellm_params": {"model": "openai/m", "api_base": f"{provider}/v1", "api_key": "none"},
    }
    (config := folder / "litellm.yaml").write_text(json.dumps({"model_list": [model]}))
    return [program, "--config", str(config), "--host", "127.0.0.1", "--port", "{port}"]
