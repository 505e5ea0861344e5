"""Local models: download, convert, load."""

import os

# From its import on, ONNX Runtime would report to Microsoft, on threads that also hang a forked child at its exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
