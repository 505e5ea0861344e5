import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rienda.guards.fallback import attempts
from rienda.testing import Reply, SimulatedProvider
from rienda.testing.provider import PRICE


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(attempts, "FIRST_PAUSE_S", 0.002)


@pytest.fixture
def down(provider):
    provider.script = lambda received: Reply("The model is on fire.", status=500)


@pytest.fixture
def backup():
    with SimulatedProvider(lambda received: Reply("from the backup")) as running:
        yield running


@pytest.fixture
def serve_both(serve, provider, backup):
    """A gateway whose model "m" falls back on "small", at another provider. `m` and `small` add to their settings."""

    def start(m=None, small=None, backup_settings=None, **settings):
        return serve(
            providers={
                "main": {"base_url": provider.url},
                "spare": {"base_url": backup.url, **(backup_settings or {})},
            },
            models={
                "m": {"provider": "main", "price": PRICE, "fallback": ["small"], **(m or {})},
                "small": {"provider": "spare", "name": "small-1", "price": PRICE, **(small or {})},
            },
            **settings,
        )

    return start


class Webhook(ThreadingHTTPServer):
    """Answers `status` once `open` is set. `delivered` has the payloads that it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/hook"
        self.status, self.posts, self.delivered, self.open = 200, [], [], threading.Event()
        self.open.set()

    def about(self, cause):
        return [payload for payload in self.delivered if payload["cause"].startswith(cause)]


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.headers["content-type"] == "application/json"
        hook, payload = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        status = hook.status
        hook.posts.append(payload)
        hook.open.wait()
        if status == 200:
            hook.delivered.append(payload)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def webhook():
    with Webhook() as hook:
        threading.Thread(target=hook.serve_forever, args=(0.02,), daemon=True).start()
        yield hook
        hook.open.set()
        hook.shutdown()
