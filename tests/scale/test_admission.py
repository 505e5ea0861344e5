"""Which servers are accepted for the state, and how they are reached."""

import asyncio
import shutil
import subprocess

import pytest

from rienda.core.errors import SetupError
from rienda.policy import load_policy
from rienda.services import Services
from tests.scale.redis_server import DURABLE, RedisServer, free_port
from tests.support import eventually, missing, rienda, write_policy


def start(config):
    async def enter():
        async with Services(load_policy(config)) as services:
            return services.secret.derive("test")

    return asyncio.run(enter())


@pytest.mark.parametrize(
    ("options", "fix"),
    [((), "appendonly yes"), ((*DURABLE, "--maxmemory-policy", "volatile-lru"), "maxmemory-policy noeviction")],
)
def test_a_redis_that_could_lose_the_ledger_is_refused_with_the_fix(tmp_path, options, fix):
    with RedisServer(tmp_path / "redis", *options) as server:
        write_policy(tmp_path, stores={"state": server.url})
        for command in ("serve", "--port", 0), ("check",):
            done = rienda(*command, cwd=tmp_path)
            assert done.returncode and fix in done.stderr and "Traceback" not in done.stderr


def test_a_replica_will_do_in_place_of_the_file(tmp_path):
    with (
        RedisServer(tmp_path / "primary") as primary,
        RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        eventually(lambda: primary.client.info()["connected_slaves"])
        start(write_policy(tmp_path, stores={"state": primary.url}))
        with pytest.raises(SetupError, match="name its primary"):
            start(write_policy(tmp_path, stores={"state": replica.url}))


def test_the_address_password_and_database(tmp_path, monkeypatch):
    with RedisServer(tmp_path / "redis", *DURABLE, password="p@ss/1") as server:
        host = f"127.0.0.1:{server.port}"
        monkeypatch.setenv("REDIS_PASSWORD", "p@ss/1")
        start(write_policy(tmp_path, stores={"state": f"redis://:p%40ss%2F1@{host}/3"}))
        start(write_policy(tmp_path, stores={"state": f"redis://{host}/3", "state_password_env": "REDIS_PASSWORD"}))
        for stores, problem in [
            ({"state": f"redis://{host}"}, "NOAUTH"),
            ({"state": f"redis://:hunter2@{host}"}, "WRONGPASS"),
            ({"state": f"redis://:p%40ss%2F1@{host}/99"}, "out of range"),
            ({"state": f"redis://{host}", "state_password_env": "NOT_SET"}, "NOT_SET"),
            ({"state": "redis://127.0.0.1:99999"}, "port"),
            ({"state": host}, "redis://HOST:PORT"),
        ]:
            with pytest.raises(SetupError, match=problem) as refusal:
                start(write_policy(tmp_path, stores=stores))
            assert "hunter2" not in str(refusal.value)
        assert list(server.client.info("keyspace")) == ["db3"]
    with pytest.raises(SetupError, match=f"{host}.*can't be used"):
        start(write_policy(tmp_path, stores={"state": server.url}))


def test_tls_checks_the_certificate(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        missing("openssl is not on PATH")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    making = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"
    with RedisServer(tmp_path / "redis", *DURABLE, *tls):
        config = write_policy(tmp_path, stores={"state": f"rediss://127.0.0.1:{port}"})
        with pytest.raises(SetupError, match="certificate verify failed"):
            start(config)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        start(config)


def test_replicas_have_one_secret(configure, redis, monkeypatch):
    assert start(configure()) == start(configure())
    monkeypatch.setenv("RIENDA_SECRET", "a" * 32)
    with pytest.raises(SetupError, match="Unset"):
        start(configure())
    redis.client.flushall()
    assert start(configure()) == start(configure())
    assert b"a" * 32 not in redis.client.get("rienda:secret")
    for other in ("b" * 32, ""):
        monkeypatch.setenv("RIENDA_SECRET", other)
        with pytest.raises(SetupError, match="another secret"):
            start(configure())


def test_a_semantic_cache_needs_shared_vectors(configure):
    with pytest.raises(SetupError, match=r"Set `stores\.vectors`"):
        start(configure(models={"m": {"provider": "main", "cache": "semantic"}}))
