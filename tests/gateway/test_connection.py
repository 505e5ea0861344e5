"""What clients may do on one connection, which the gateway's joined writes must not disturb."""

import json
import re
import socket
from urllib.parse import urlsplit

BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi " * 30_000}]}).encode()
POST = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n" % len(BODY)


def connect(gateway):
    return socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), timeout=30)


def statuses(connection):
    with connection.makefile("rb") as received:
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", received.read())]


def test_pipelined_requests_are_answered_in_order(serve):
    head, unknown = (b"%b HTTP/1.1\r\nhost: localhost\r\n\r\n" % line for line in (b"HEAD /health", b"HEAD /none"))
    with connect(serve(pii={"enabled": False})) as connection:
        connection.sendall(head + POST + b"\r\n" + BODY + unknown + POST + b"connection: close\r\n\r\n" + BODY)
        assert statuses(connection) == [200, 200, 404, 200]


def test_a_client_that_waits_for_leave_to_send_gets_it(serve):
    with connect(serve(pii={"enabled": False})) as connection:
        connection.sendall(POST + b"expect: 100-continue\r\nconnection: close\r\n\r\n")
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert statuses(connection) == [200]
