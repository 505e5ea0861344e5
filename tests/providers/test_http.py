"""The way to a provider, against servers that answer in every way that HTTP allows, and some that it doesn't."""

import asyncio
import gzip
import json
import select
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
import trustme
import uvloop
from yarl import URL

from rienda.providers.http import Address, Client
from tests.support import Gateway, eventually, write_policy

TEXT = "¡hola! " * 400_000  # more than one read, and more than one step of inflating
ANSWER = json.dumps({"choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}]}).encode()
OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
GZIPPED = OK + b"Content-Encoding: gzip\r\n"


def sized(body, head=OK):
    return head + b"content-length: %d\r\n\r\n%b" % (len(body), body)


def chunks(body, size=50_000):
    return b"".join(b"%x\r\n%b\r\n" % (len(body[at:][:size]), body[at:][:size]) for at in range(0, len(body), size))


CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


class Handler(BaseHTTPRequestHandler):
    """Sends the server's `reply` as it is. It is a proxy too."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.path, self.headers, self.client_address))
        self.close_connection = self.server.closes
        self.wfile.write(self.server.reply)

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers, self.client_address))
        self.wfile.write(self.server.reply)
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as onward:
            other = {onward: self.connection, self.connection: onward}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, reply, closes, certificate):
        super().__init__(("127.0.0.1", 0), Handler)
        self.reply, self.closes, self.seen, self.closed = reply, closes, [], 0
        self.url = f"http{'s' * bool(certificate)}://localhost:{self.server_address[1]}"
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def close_request(self, request):
        super().close_request(request)
        self.closed += 1

    def handle_error(self, request, address):
        pass


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.fixture
def start(tmp_path, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)

    class start:
        def server(reply=None, closes=False, certificate=None):
            return stack.enter_context(running(Server(reply or sized(ANSWER), closes, certificate)))

        def gateway(url, **provider):
            providers, models = (
                {"main": {"base_url": f"{url}/v1"} | provider},
                {"m": {"price": {"input": 1, "output": 1}}},
            )
            policy = write_policy(tmp_path, providers=providers, models=models, pii={"enabled": False})
            return stack.enter_context(Gateway(policy))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def authority(tmp_path, monkeypatch):
    (made := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return made


def text_of(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


FORMS = {
    "sized": sized(ANSWER),
    "chunked": CHUNKED + chunks(ANSWER) + b"0\r\n\r\n",
    "with a trailer": CHUNKED + chunks(ANSWER) + b"0\r\nx-checksum: 1\r\n\r\n",
    "gzipped": sized(gzip.compress(ANSWER), GZIPPED),
    "gzipped in parts": sized(gzip.compress(ANSWER[:9]) + gzip.compress(ANSWER[9:]), GZIPPED),
    "after early hints": b"HTTP/1.1 103 Early Hints\r\ncontent-encoding: gzip\r\n\r\n" + sized(ANSWER),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_answer_is_read_and_its_connection_is_kept(start, form):
    gateway = start.gateway((server := start.server(FORMS[form])).url)
    assert [text_of(gateway.ask()) == TEXT for _ in range(3)] == [True] * 3
    assert len({client for _, _, client in server.seen}) == 1


@pytest.mark.parametrize(
    "reply",
    [b"HTTP/1.0 200 OK\r\n\r\n" + ANSWER, sized(ANSWER), sized(ANSWER) + b"HTTP/1.1 408 Timeout\r\n\r\n"],
    ids=["to end the body", "when idle", "after a 408"],
)
def test_a_connection_that_the_provider_closes_is_not_used_again(start, reply):
    gateway = start.gateway((server := start.server(reply, closes=True)).url)
    assert text_of(gateway.ask()) == TEXT
    eventually(lambda: server.closed)
    assert text_of(gateway.ask()) == TEXT


FAULTS = {
    "cut short": sized(ANSWER)[:-1],
    "without its last chunk": CHUNKED + chunks(ANSWER),
    "cut in its headers": OK,
    "not HTTP": b"SSH-2.0-OpenSSH_9.2\r\n",
    "endless headers": OK + b"x: y\r\n" * 200_000 + b"\r\n" + ANSWER,
    "endless trailers": CHUNKED + chunks(ANSWER) + b"0\r\n" + b"x: y\r\n" * 2_000_000 + b"\r\n",
    "not gzip": sized(ANSWER, GZIPPED),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_answer_is_an_error_and_is_booked(start, fault):
    gateway = start.gateway(start.server(FAULTS[fault], closes=True).url)
    assert gateway.ask().json()["error"]["code"] == "provider_cut_off"
    assert gateway.receipts()[0]["cost"] > 0


def test_a_certificate_must_be_trusted_and_for_that_host(start, authority):
    assert text_of(start.gateway(start.server(certificate=authority.issue_cert("localhost")).url).ask()) == TEXT
    for certificate in (authority.issue_cert("example.com"), trustme.CA().issue_cert("localhost")):
        gateway = start.gateway((server := start.server(certificate=certificate)).url)
        assert "certificate verify failed" in gateway.ask().json()["error"]["message"]
        assert (server.seen, gateway.receipts()[-1]["cost"]) == ([], 0)


def test_a_plain_request_is_handed_to_the_proxy(start, monkeypatch):
    proxy, server = start.server(), start.server()
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//ana:p%40ss@"))
    assert text_of(start.gateway(server.url).ask()) == TEXT
    ((path, headers, _),) = proxy.seen
    assert (path, headers["proxy-authorization"]) == (f"{server.url}/v1/chat/completions", "Basic YW5hOnBAc3M=")


@pytest.mark.parametrize("secure", [False, True], ids=["http proxy", "https proxy"])
def test_a_secure_request_is_tunnelled_and_each_side_sees_only_its_own_secret(start, authority, monkeypatch, secure):
    certificate = authority.issue_cert("localhost")
    proxy = start.server(b"HTTP/1.1 200 Connection established\r\n\r\n", certificate=certificate if secure else None)
    server = start.server(certificate=certificate)
    monkeypatch.setenv("https_proxy", proxy.url.replace("//", "//ana:pass@"))
    gateway = start.gateway(server.url)
    assert [text_of(gateway.ask(headers={"authorization": "Bearer sk-1"})) == TEXT for _ in range(2)] == [True] * 2
    secrets = [(seen["proxy-authorization"], seen["authorization"]) for _, seen, _ in proxy.seen + server.seen]
    assert secrets == [("Basic YW5hOnBhc3M=", None), (None, "Bearer sk-1"), (None, "Bearer sk-1")]


def test_a_proxy_that_refuses_costs_nothing(start, authority, monkeypatch):
    server = start.server(certificate=authority.issue_cert("localhost"))
    monkeypatch.setenv("https_proxy", start.server(sized(b"", b"HTTP/1.1 407 Who?\r\n")).url)
    gateway = start.gateway(server.url)
    assert "the proxy answered 407" in gateway.ask().json()["error"]["message"]
    assert gateway.receipts()[0]["cost"] == 0


def test_a_line_break_in_a_key_adds_no_header(start, monkeypatch):
    monkeypatch.setenv("MAIN_KEY", "sk-1\r\nx-extra: 1")
    gateway = start.gateway((server := start.server()).url, api_key_env="MAIN_KEY")
    assert "line break" in gateway.ask().json()["error"]["message"]
    assert (server.seen, gateway.receipts()[0]["cost"]) == ([], 0)


every_loop = pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])


@every_loop
@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_a_slow_reader_gets_the_end_of_an_answer_whose_provider_has_left(start, authority, run, secure):
    body = ANSWER[:400_000]
    server = start.server(sized(body), True, authority.issue_cert("localhost") if secure else None)

    async def read_slowly():
        response, parts = await Client().post(Address(URL(server.url)), {}, b""), []
        while not response.at_end:
            await asyncio.sleep(0.05)
            parts.append(await response.read())
        response.abort()
        return b"".join(parts)

    assert run(read_slowly()) == body


def test_calls_that_connect_together_share_one_look_up(start):
    server, names = start.server(sized(b"{}")), []

    async def burst():
        loop, client = asyncio.get_running_loop(), Client()
        look_up = loop.getaddrinfo
        loop.getaddrinfo = lambda name, *rest, **options: names.append(name) or look_up(name, *rest, **options)
        first, *others = [asyncio.create_task(client.post(Address(URL(server.url)), {}, b"")) for _ in range(4)]
        loop.call_soon(first.cancel)
        for response in await asyncio.gather(*others):
            response.abort()

    asyncio.run(burst())
    assert names == ["localhost"]


def test_a_query_reaches_the_provider_as_it_was_meant(start):
    gateway = start.gateway((server := start.server()).url)
    gateway.post({"model": "m", "messages": [{"role": "user", "content": "hi"}]}, "/v1/chat/completions?at=a%2Fb%26c")
    assert dict(URL(server.seen[0][0]).query) == {"at": "a/b&c"}


def test_a_proxy_that_is_no_url_costs_nothing(start, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://ana:secret@localhost:port")
    gateway = start.gateway(start.server().url)
    message = gateway.ask().json()["error"]["message"]
    assert "http_proxy" in message and "secret" not in message
    assert gateway.receipts()[0]["cost"] == 0


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_a_refusal_that_comes_before_the_upload_is_over_is_heard(start, authority, monkeypatch, secure):
    def refuse_at_once(handler):
        handler.close_connection = True
        handler.wfile.write(sized(b"{}", b"HTTP/1.1 413 Too Large\r\n"))

    monkeypatch.setattr(Handler, "do_POST", refuse_at_once)
    gateway = start.gateway(start.server(certificate=authority.issue_cert("localhost") if secure else None).url)
    assert [gateway.ask("a " * 1_500_000, max_tokens=1).status_code for _ in range(10)] == [413] * 10
    assert gateway.receipts()[0]["cost"] == 0


def test_a_stream_s_trailers_are_bounded_too(start):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    gateway = start.gateway(start.server(head + b"0\r\n" + b"x: y\r\n" * 500_000, closes=True).url)
    assert "trailers are too long" in gateway.ask(stream=True).text
