"""Fixtures for tests that use the SDK in the test's own process."""

import asyncio
import functools
import threading

import pytest

import rienda
from rienda.sdk import runtime
from rienda.store.approvals import Approvals
from rienda.store.unknowns import Unknowns
from rienda.testing.clock import SimulatedClock
from tests.support import eventually, write_policy


@pytest.fixture(autouse=True)
def configure(tmp_path, monkeypatch):
    """`configure(provider, **settings)` writes the rienda.yaml that the SDK finds."""

    def write(provider=None, **settings):
        return write_policy(tmp_path, provider, **{"pii": {"enabled": False}} | settings)

    monkeypatch.chdir(tmp_path)
    write()
    yield write
    runtime.close()


@pytest.fixture
def clock(configure):
    with SimulatedClock() as simulated:
        yield simulated


@pytest.fixture(params=["blocking", "async"])
def scripted(request, clock):
    """`scripted(*steps, **settings)` is a tool whose attempts take the steps in turn, and the last one from then on.

    A step is a value to return, an exception to raise, or (seconds of latency, step). `.began` has each attempt's time.
    """

    def make(*steps, **settings):
        began = []

        def next_step():
            began.append(clock.elapsed)
            step = steps[min(len(began), len(steps)) - 1]
            return step if isinstance(step, tuple) else (0, step)

        def finish(step):
            if isinstance(step, Exception):
                raise step
            return step

        def blocking(amount=1, to="ana"):
            seconds, step = next_step()
            if seconds:
                clock.sleep(seconds)
            return finish(step)

        async def awaited(amount=1, to="ana"):
            seconds, step = next_step()
            if seconds:
                await clock.async_sleep(seconds)
            return finish(step)

        tool = rienda.tool(name="pay", **settings)(blocking if request.param == "blocking" else awaited)
        call = functools.partial(tool if request.param == "blocking" else lambda *a, **k: runner.run_one(tool(*a, **k)))
        call.began = began
        return call

    with _LastingLoop() as runner:
        yield make


class _LastingLoop:
    """A loop that goes on between calls, as an application's does."""

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def run_one(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def __exit__(self, *error):
        async def cancel_the_rest():
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self.run_one(cancel_the_rest())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def statuses(run):
    return [receipt.status for receipt in run.receipts]


def unknowns():
    return runtime.call(lambda services, caller: services.shared(Unknowns).open())


def resolve(unknown, happened):
    runtime.call(lambda services, caller: services.shared(Unknowns).resolve(unknown.id, happened))


def pending():
    return runtime.call(lambda services, caller: services.shared(Approvals).pending())


def decide(approved):
    """Waits for an approval, and decides it."""
    approval = eventually(pending)[0]
    return runtime.call(lambda services, caller: services.shared(Approvals).decide(approval.id, approved))
