"""A feature that is switched off costs nothing, not even an import."""

import json
import subprocess
import sys

import pytest

from tests.support import write_policy

ONE_CALL = """
import json, sys, urllib.request
from rienda.gateway.server import BackgroundGateway
from rienda.policy import load_policy

with BackgroundGateway(load_policy("rienda.yaml")) as gateway:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "What time is it?"}]})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(f"{gateway.url}/v1/chat/completions", body.encode())
print(json.dumps(list(sys.modules)))
"""
FEATURES = """cache.answers routing.chooser knowledge.finder evals.shadow guards.context.fitting telemetry.recorder
    telemetry.sampler telemetry.alarms embedding.local tools.mcp_servers store.redis store.clickhouse
    privacy.names.tagger dashboard sdk testing"""
LIBRARIES = """numpy faiss onnxruntime tokenizers tantivy jinja2 mcp redis sqlalchemy opentelemetry google.protobuf grpc
    cryptography pydantic deepeval presidio_analyzer genai_prices"""
OPTIONAL = {f"rienda.{name}" for name in FEATURES.split()} | set(LIBRARIES.split())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pii": {"entities": {"PERSON": False}}}, set()),
        ({"context": {"max_tokens": 9000}}, {"rienda.guards.context.fitting", "rienda.privacy.names.tagger", "numpy"}),
    ],
)
def test_a_gateway_imports_only_the_features_that_are_on(tmp_path, provider, settings, expected):
    write_policy(tmp_path, provider, **settings)
    imported = json.loads(subprocess.check_output([sys.executable, "-c", ONE_CALL], cwd=tmp_path))
    assert OPTIONAL.intersection(imported) == expected
