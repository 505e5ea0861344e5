"""Real HTTP libraries against a real server: what each one raises must be read rightly."""

import asyncio
import json
import smtplib
import socket
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx2
import pytest
import requests

import rienda


class Bank(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests += 1
        if self.path == "/slow":
            self.server.over.wait()
        elif self.path != "/drop":
            self.send_response(int(self.path[1:]))
            self.send_header("retry-after", "7")
            self.send_header("content-length", "0")
            self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def bank():
    with ThreadingHTTPServer(("127.0.0.1", 0), Bank) as server:
        server.requests, server.over = 0, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def with_aiohttp(url, timeout):
    async def post():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(sock_read=timeout)) as session:
            await session.post(url, raise_for_status=True)

    asyncio.run(post())


every_library = pytest.mark.parametrize(
    "post",
    [
        lambda url, timeout: httpx2.post(
            url, timeout=httpx2.Timeout(30, read=timeout), verify=False
        ).raise_for_status(),
        lambda url, timeout: requests.post(url, timeout=(30, timeout)).raise_for_status(),
        lambda url, timeout: urllib.request.urlopen(url, b"", timeout),
        with_aiohttp,
    ],
    ids=["httpx", "requests", "urllib", "aiohttp"],
)


@every_library
def test_what_the_server_did_decides(post, bank, clock):
    @rienda.tool(max_attempts=2)
    def pay(path):
        post(f"http://127.0.0.1:{bank.server_port}/{path}", 0.2 if path == "slow" else 30)

    for path, status, attempts in [
        *[(path, "unknown", 1) for path in ("502", "drop", "slow")],
        ("400", "error", 1),
        ("429", "error", 2),
    ]:
        outcome = pay(path)
        assert (path, outcome.status, outcome.attempts) == (path, status, attempts)
    assert (bank.requests, clock.elapsed) == (6, 7)


@every_library
def test_a_refused_connection_did_nothing(post, clock):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        outcome = rienda.tool(name="pay", max_attempts=2)(lambda: post(url, 30))()
    assert (outcome.status, outcome.attempts) == ("error", 2)


def json_by_aiohttp(url):
    async def post():
        async with aiohttp.ClientSession() as session:
            return await (await session.post(url)).json()

    return asyncio.run(post())


@pytest.mark.parametrize(
    "post",
    [lambda url: httpx2.post(url, verify=False).json(), lambda url: requests.post(url).json(), json_by_aiohttp],
    ids=["httpx", "requests", "aiohttp"],
)
def test_an_answer_that_is_not_json_is_no_bad_argument(post, bank):
    pay = rienda.tool(name="pay")(lambda status: post(f"http://127.0.0.1:{bank.server_port}/{status}"))
    outcomes = [pay(status).status for status in (502, 502, 200, 200, 400)]
    assert (outcomes, bank.requests) == (["unknown"] * 4 + ["error"], 3)
    assert rienda.tool(name="parse")(lambda text: json.loads(text))("{").status == "error"


def test_a_mail_server_that_hangs_up_and_a_grpc_deadline_are_doubts():
    import grpc.aio

    def rpc_error(code):
        return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata())

    codes = grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.INVALID_ARGUMENT
    errors = [smtplib.SMTPServerDisconnected(), *map(rpc_error, codes)]

    @rienda.tool
    def send(which):
        raise errors[which]

    assert [send(which).status for which in range(3)] == ["unknown", "unknown", "error"]


@pytest.mark.parametrize("wrapper", [RuntimeError, ValueError, ConnectionRefusedError])
def test_a_timeout_behind_another_error_still_leaves_a_write_in_doubt(wrapper, clock):
    @rienda.tool(max_attempts=2)
    def pay():
        try:
            raise TimeoutError
        except TimeoutError as error:
            raise wrapper("the payment failed") from error

    outcome = pay()
    assert (outcome.status, outcome.attempts) == ("unknown", 1)
