"""ClickHouse for tests: its real engine (chdb), in a process of its own, behind the part of its HTTP interface in use.

$RIENDA_TEST_CLICKHOUSE, the http:// address of a real server, takes the engine's place.
"""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from importlib.util import find_spec
from urllib.parse import parse_qsl, urlsplit

CODE = "x-clickhouse-exception-code"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if outcome := self.server.answer(self, self.rfile.read(int(self.headers["content-length"]))):
            status, code, body = outcome
            self.send_response(status)
            self.send_header("content-length", len(body))
            if code:
                self.send_header(CODE, code)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


def serve_engine(folder):
    from chdb.session import Session

    def answer(request, body):
        options = dict(parse_qsl(urlsplit(request.path).query))
        parameters = {name[6:]: options.pop(name) for name in list(options) if name.startswith("param_")}
        form, _ = options.pop("default_format", "TSV"), options.pop("wait_end_of_query", None)
        try:
            for name, value in options.items() - settings:
                session.query(f"set {name} = {value}")
                settings.add((name, value))
            return 200, "", session.query(body.decode(), form, params=parameters).bytes()
        except RuntimeError as error:
            return 500, re.search(r"Code: (\d+)", str(error))[1], str(error).encode()

    session, settings, server = Session(folder), set(), HTTPServer(("127.0.0.1", 0), Handler, False)
    server.answer, server.request_queue_size = answer, 64
    server.server_bind()
    server.server_activate()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


class Engine:
    def __init__(self, folder):
        self.process, self.url = None, os.environ.get("RIENDA_TEST_CLICKHOUSE")
        self.is_here = bool(self.url or find_spec("chdb"))
        if self.is_here and not self.url:
            self.process = subprocess.Popen([sys.executable, __file__, folder], stdout=subprocess.PIPE, text=True)
            self.url = self.process.stdout.readline().strip()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.communicate()


class ClickHouse(ThreadingHTTPServer):
    """A new database, behind a network that a test can break. `fault(sql)` may name what befalls a request."""

    request_queue_size = 64

    def __init__(self, engine, http):
        super().__init__(("127.0.0.1", 0), Handler)
        self.engine, self.http, self.database = engine, http, f"test_{os.urandom(6).hex()}"
        self.url = f"clickhouse://127.0.0.1:{self.server_port}/{self.database}"
        self.fault, self.delayed, self.credentials, self.mended = lambda sql: None, [], set(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def answer(self, request, body):
        self.credentials.add(request.headers["authorization"])
        fault = self.fault(body.partition(b"\n")[0].decode())
        if fault == "delayed":
            self.delayed.append((request.path, body))
        elif fault == "hung":
            self.mended.wait()
        elif fault != "down":
            reply = self.http.post(self.engine.url + request.path, content=body)
            return None if fault == "reply lost" else (reply.status_code, reply.headers.get(CODE), reply.content)

    def deliver_delayed(self):
        while self.delayed:
            path, body = self.delayed.pop()
            self.http.post(self.engine.url + path, content=body)

    def sql(self, text):
        reply = self.http.post(self.engine.url, content=text.replace("$db", self.database))
        assert reply.status_code == 200, reply.text
        return reply.text.strip()

    def handle_error(self, request, address):
        """A client may hang up."""

    def __exit__(self, *error):
        self.mended.set()
        self.shutdown()
        self.server_close()
        self.sql("drop database if exists $db")


if __name__ == "__main__":
    serve_engine(sys.argv[1])
