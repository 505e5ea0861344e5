"""A TCP relay in front of a test's Redis, which can lose a commit or its reply."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.port, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        self.trigger = None  # bytes, which mark the request at which the connection breaks
        self.loses = "reply"
        self.stays_down = self.is_down = False
        self.requests = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self.is_down:
                    client.close()
                    continue
                server, muted = socket.create_connection(("127.0.0.1", self.port)), threading.Event()
                for direction in (self._up, self._down):
                    threading.Thread(target=direction, args=(client, server, muted), daemon=True).start()

    def _up(self, client, server, muted):
        with suppress(OSError), client:
            while data := client.recv(1 << 20):
                self.requests.append(data)
                if self.trigger and self.trigger in data:
                    self.trigger, self.is_down = None, self.stays_down
                    muted.set()
                if not muted.is_set() or self.loses == "reply":
                    server.sendall(data)
                if muted.is_set():
                    break
            server.shutdown(socket.SHUT_WR)
            self._drained(server)

    def _drained(self, server):
        """Waits until Redis has dealt with all that it was sent."""
        while server.fileno() != -1:
            threading.Event().wait(0.01)

    def _down(self, client, server, muted):
        with suppress(OSError), server:
            while data := server.recv(1 << 20):
                if not muted.is_set():
                    client.sendall(data)
