"""A stand-in for a collector or a webhook: it keeps whatever is posted to it."""

import gzip
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def plain(attributes):
    def value(held):
        found = getattr(held, held.WhichOneof("value"))
        return [value(each) for each in found.values] if held.HasField("array_value") else found

    return {each.key: value(each.value) for each in attributes}


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict
    raw: object


def spans_of(body):
    return [
        Span(
            span.name,
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            plain(span.attributes),
            plain(resource.resource.attributes),
            span,
        )
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.posts = []  # (path, headers, body)
        self.refusals = []  # statuses to answer with first
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def spans(self, prefix=""):
        return [span for _, _, body in list(self.posts) for span in spans_of(body) if span.name.startswith(prefix)]

    def alerts(self):
        return [json.loads(body) for _, _, body in self.posts]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        status = self.server.refusals.pop(0) if self.server.refusals else 200
        if status == 200:
            body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
            self.server.posts.append((self.path, headers, body))
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()
