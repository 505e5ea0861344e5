"""A real Redis that a test may kill and start again."""

import shutil
import socket
import subprocess
from contextlib import suppress
from importlib.util import find_spec

from tests.support import eventually, missing

DURABLE = ("--appendonly", "yes")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RedisServer:
    def __init__(self, folder, *options, password=None):
        if not (shutil.which("redis-server") and find_spec("hiredis") and find_spec("redis")):
            missing("this needs redis-server on PATH, and the `redis` extra")
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self._errors = folder, free_port(), redis.RedisError
        self.url = f"redis://127.0.0.1:{self.port}"
        self._options = [*map(str, options), *(["--requirepass", password] if password else [])]
        self.client = redis.Redis("127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 1))

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self._options]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(self._is_up)
        return self

    def _is_up(self):
        with suppress(self._errors):
            return self.client.ping()

    def open_holds(self):
        """One that another replica has booked leaves only a short mark."""
        desks = [self.client.hgetall(key) for key in self.client.keys("rienda:*:desk:*")]
        return [name for desk in desks for name, value in desk.items() if name.startswith(b"hold:") and len(value) > 20]

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *error):
        self.client.close()
        self.kill()
