import os
import subprocess
import sys

from tests.vectors.backends import needs

FORKS = """
import os, signal, sys, rienda.models.embedder
if os.fork():
    sys.exit(os.wait()[1] != 0)
signal.alarm(20)
"""


def test_onnx_runtime_s_telemetry_is_off_so_a_forked_child_can_exit():
    needs("onnx")
    unset = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    subprocess.run([sys.executable, "-c", FORKS], env=unset, check=True, timeout=60)
