"""Workers, draining and reloading, with real processes."""

import asyncio
import gc
import json
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import psutil
import pytest

from rienda.gateway.app import App
from rienda.gateway.reload import Reloading
from rienda.policy import load_policy
from rienda.testing import Reply
from tests.support import GatewayProcess, eventually, http, rienda, write_policy

TEXT = "Every word of this long answer arrives. "


def by_request(received):
    """A stream takes 0.1 s for each time that its request says `more`."""
    return Reply(TEXT * received.last_text.count("more"), chunk_chars=len(TEXT), chunk_delay=0.1)


@contextmanager
def open_stream(gateway, pieces):
    """Gives a function that reads the rest of it."""
    messages = [{"role": "user", "content": "more " * pieces}]
    with gateway.openai(run="long").chat.completions.create(model="m", messages=messages, stream=True) as stream:
        yield lambda: "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def workers_of(gateway):
    children = psutil.Process(gateway.process.pid).children()
    return [each for each in children if each.status() != "zombie" and "spawn_main" in " ".join(each.cmdline())]


def refuses_connections(gateway):
    try:
        http.get(f"{gateway.url}/health", headers={"connection": "close"})
    except httpx2.TransportError as error:
        return isinstance(error, httpx2.ConnectError)


class Log:
    def __init__(self, capfd):
        self._capfd, self._text = capfd, ""

    def count(self, words):
        self._text += self._capfd.readouterr().err
        return self._text.count(words)


@pytest.fixture
def log(capfd):
    return Log(capfd)


@pytest.fixture
def config(provider, tmp_path):
    provider.script = by_request
    return write_policy(tmp_path, provider)


def edit(config, **settings):
    config.write_text(json.dumps(json.loads(config.read_text()) | settings, indent=1))


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_open_streams_finish_and_takes_no_new_call(config, workers, log):
    with GatewayProcess(config, "--workers", workers) as gateway, open_stream(gateway, 20) as rest:
        gateway.process.terminate()
        eventually(lambda: refuses_connections(gateway))
        assert rest() == TEXT * 20
        assert gateway.process.wait() == 0
    assert [receipt["status"] for receipt in gateway.cli("receipts")] == ["ok"]
    assert not log.count("Traceback")


@pytest.mark.parametrize("by", ["the deadline", "a second interrupt"])
def test_a_stream_that_outlasts_the_drain_is_cut_and_booked(config, log, by):
    seconds = 0 if by == "the deadline" else 600
    with GatewayProcess(config, "--drain-seconds", seconds) as gateway, open_stream(gateway, 2000) as rest:
        gateway.process.terminate()
        if seconds:
            eventually(lambda: refuses_connections(gateway))
            gateway.process.send_signal(signal.SIGINT)
        with pytest.raises(Exception, match=r"(?i)connection|closed"):
            rest()
        assert gateway.process.wait() == 0
    (receipt,) = gateway.cli("receipts")
    assert (receipt["error"], receipt["estimated"]) == ("cancelled", True)
    assert not log.count("Traceback")


def test_dead_workers_are_replaced_with_the_last_good_settings_and_their_calls_booked(config, log):
    with GatewayProcess(config, "--workers", 2) as gateway, open_stream(gateway, 2000):
        edit(config, task_budget={"max_steps": 0})
        eventually(lambda: log.count("Reloaded") == 2, 120)
        config.write_text("task_budget: [")
        for worker in (killed := workers_of(gateway)):
            worker.kill()
        psutil.wait_procs(killed)
        assert gateway.ask(headers={"connection": "close"}).headers["x-rienda-stop"] == "steps"
        eventually(lambda: len(workers_of(gateway)) == 2)
        write_policy(config.parent)
        assert [receipt["error"] for receipt in gateway.cli("receipts", "--run", "long")] == ["process_died"]


@pytest.fixture
def with_constants(tmp_path):
    """`with_constants(module, **values)` gives the environment of a process in which that module has them."""

    def environment(module, **values):
        (tmp_path / "sitecustomize.py").write_text(f"import {module} as module\nvars(module).update({values})")
        return {"PYTHONPATH": str(tmp_path)}

    return environment


def test_a_hung_worker_is_replaced_and_its_calls_are_booked(config, log, with_constants):
    impatient = with_constants("rienda.gateway.workers", HUNG_AFTER_TICKS=30)
    with GatewayProcess(config, "--workers", 2, env=impatient) as gateway, open_stream(gateway, 2000):
        (hung,) = [worker for worker in workers_of(gateway) if len(worker.net_connections()) > 2]
        hung.suspend()
        eventually(lambda: log.count(f"Worker {hung.pid} has hung") and not hung.is_running(), 120)
        assert gateway.ask(headers={"connection": "close"}).status_code == 200
        assert [receipt["error"] for receipt in gateway.cli("receipts", "--run", "long")] == ["process_died"]


def test_a_reload_frees_the_old_engine(config):
    async def story():
        current = Reloading(lambda services: App(services, None), lambda policy: None)
        async with current.beginning_with(load_policy(config)), asyncio.timeout(60):
            first = weakref.ref(current.app.services)
            gc.freeze()  # as `rienda serve` does
            edit(config, task_budget={"max_steps": 9})
            while first():
                await asyncio.sleep(0.1)

    try:
        asyncio.run(story())
    finally:
        gc.unfreeze()


def test_an_edit_that_fails_for_a_passing_reason_is_tried_again(config, log, with_constants):
    with GatewayProcess(config, env=with_constants("rienda.gateway.reload", RETRY_S=0.5)) as gateway:
        (obstacle := config.parent / ".rienda" / "rienda.lock").unlink(missing_ok=True)
        obstacle.mkdir()
        edit(config, task_budget={"max_steps": 0})
        eventually(lambda: log.count("stay as they were"))
        obstacle.rmdir()
        eventually(lambda: gateway.ask().status_code == 402)


def test_workers_leave_when_their_supervisor_is_killed(config):
    with GatewayProcess(config, "--workers", 2) as gateway:
        gateway.process.kill()
        eventually(lambda: refuses_connections(gateway), 120)


def test_settings_that_fail_at_start_are_said_once_and_no_worker_stays(provider, tmp_path):
    (tmp_path / "file").touch()
    write_policy(tmp_path, provider, data_dir="file")
    done = rienda("serve", "--port", 0, "--workers", 3, cwd=tmp_path)
    assert done.returncode and done.stderr.count("`data_dir`") == 1 and "Traceback" not in done.stderr


def test_an_edit_takes_effect_and_drops_no_call(config, provider, log):
    finished = threading.Event()

    def keep_asking():
        codes = set()
        while not finished.wait(0.01):
            codes.add(gateway.ask().status_code)
        return codes

    with GatewayProcess(config) as gateway, ThreadPoolExecutor(2) as pool, open_stream(gateway, 40) as rest:
        askers = [pool.submit(keep_asking) for _ in range(2)]
        try:
            for name in ("second", "third"):
                edit(config, models=provider.settings()["models"] | provider.settings(name)["models"])
                eventually(lambda name=name: gateway.ask(model=name).status_code == 200)
            assert rest() == TEXT * 40
        finally:
            finished.set()
        assert [asker.result() for asker in askers] == [{200}, {200}]
    assert sum(receipt["cost"] for receipt in gateway.cli("receipts")) == pytest.approx(provider.bill)
    assert not log.count("Traceback")


def test_a_bad_edit_keeps_the_old_settings_and_says_why(config, log):
    good = config.read_text()
    fails_at_start = {"outage": {"rules": [{"match": "(", "answer": "No."}]}}
    with GatewayProcess(config) as gateway:
        for text, why in [
            ("task_budgt: {}", "line 1"),
            ("", "is empty"),
            ("data_dir: elsewhere", "only with a restart"),
            (json.dumps(json.loads(good) | fails_at_start), "outage.rules"),
        ]:
            config.write_text(text)
            eventually(lambda why=why: log.count(why))
            assert gateway.ask().status_code == 200
        config.write_text(json.dumps(json.loads(good) | {"auth": "keys"}))
        eventually(lambda: gateway.ask().status_code == 401)
    assert log.count("stay as they were") == 4
