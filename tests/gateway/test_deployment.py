"""The Compose file and its settings agree with each other and with the program. No container is run."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from rienda.cli.serve import serve
from rienda.policy import load_policy
from tests.support import missing

ROOT = Path(__file__).parents[2]


def test_the_compose_file_is_valid_and_fits_its_settings():
    if not shutil.which("docker-compose"):
        missing("this needs docker-compose on PATH")
    secrets = {"RIENDA_SECRET": "s" * 32, "STORES_PASSWORD": "password"}
    output = subprocess.check_output(
        ["docker-compose", "config", "--format", "json"], cwd=ROOT, env=os.environ | secrets
    )
    services, stores = json.loads(output)["services"], load_policy(ROOT / "deploy" / "rienda.yaml").stores
    gateway = services.pop("gateway")
    assert {urlsplit(url).hostname for url in (stores.state, stores.receipts, stores.vectors)} == services.keys()
    assert {stores.state_password_env, stores.receipts_password_env} <= gateway["environment"].keys()
    options = serve.make_context("serve", gateway["command"][1:]).params
    assert options["port"] == gateway["ports"][0]["target"]
    assert options["drain_seconds"] < int(gateway["stop_grace_period"].removesuffix("s"))
    assert not any("ports" in store for store in services.values())
