"""Every vector back end, for the tests that must hold on all of them. Import the fixture into a test module."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from tests.support import eventually, missing


def needs(*modules):
    for module in modules:
        if not find_spec(module):
            missing(f"{module} is not installed")


@contextmanager
def redis_server():
    """Gives its URL."""
    needs("redis")
    import redis

    if not shutil.which("redis-server"):
        missing("redis-server is not on PATH")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def is_up():
        with socket.socket() as knock:
            return knock.connect_ex(("127.0.0.1", port)) == 0

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            eventually(is_up)
            with redis.Redis("127.0.0.1", port) as client:
                if int(client.info()["redis_version"].split(".")[0]) < 8:
                    missing("redis-server is older than 8, and has no vector sets")
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="module", params=["embedded", "redis", "qdrant"])
def stores(request):
    """The `stores` setting."""
    needs("faiss")
    if request.param == "embedded":
        yield {}
    elif request.param == "qdrant":
        needs("qdrant_client")
        yield {"vectors": "qdrant+local:qdrant"}
    else:
        with redis_server() as url:
            yield {"vectors": url}
