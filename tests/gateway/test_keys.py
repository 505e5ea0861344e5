import pytest

from rienda.testing import SimulatedProvider
from tests.support import eventually, http, rienda


def test_a_key_arrives_three_ways_is_stored_hashed_and_never_goes_upstream(serve, provider):
    gateway = serve(auth="keys")
    key = gateway.cli("keys", "create", "ana", "--department", "sales", "--clearance", 2)[0]["key"]
    for headers in ({"authorization": f"Bearer {key}"}, {"x-api-key": key}, {"x-rienda-key": key, "x-api-key": "own"}):
        assert gateway.ask(headers=headers).status_code == 200
    assert not any(key in str(received.headers) for received in provider.received)
    assert provider.received[-1].headers["x-api-key"] == "own"
    assert {(receipt["key"], receipt["department"]) for receipt in gateway.receipts()} == {("ana", "sales")}
    assert key.encode() not in gateway.stored_bytes()

    assert gateway.ask().status_code == gateway.ask(headers={"x-api-key": "rk-wrong"}).status_code == 401
    assert http.get(f"{gateway.url}/health").status_code == 200
    assert "already" in rienda("keys", "create", "ana", cwd=gateway.folder).stderr
    gateway.cli("keys", "revoke", "ana")
    eventually(lambda: gateway.ask(headers={"x-api-key": key}).status_code == 401)
    assert gateway.cli("keys", "list")[0]["revoked"]


def test_run_names_are_private_to_a_key(serve):
    gateway = serve(task_budget={"max_steps": 1})
    key = {"x-rienda-key": gateway.cli("keys", "create", "ana")[0]["key"]}
    assert [gateway.ask(run="r", headers=headers).status_code for headers in ({}, key, key)] == [200, 200, 402]
    assert "--key" in rienda("runs", "r", cwd=gateway.folder).stderr
    assert gateway.cli("runs", "r", "--key", "ana")[0]["stop_reason"] == "steps"


def test_only_a_delegate_names_an_end_user_and_never_beyond_its_rights(serve):
    gateway = serve()
    key = gateway.cli("keys", "create", "bot", "--delegate", "--department", "sales")[0]["key"]
    assert gateway.ask(headers={"x-rienda-user": "u1"}).status_code == 403
    assert gateway.ask(headers={"x-rienda-key": key, "x-rienda-department": "legal"}).status_code == 403
    assert gateway.ask(headers={"x-rienda-key": key, "x-rienda-user": "u1"}).status_code == 200
    assert [receipt["user"] for receipt in gateway.receipts()] == ["u1"]


@pytest.mark.parametrize("headers", [{"host": "example.com"}, {"origin": "https://example.com"}, {"origin": "null"}])
def test_on_loopback_foreign_pages_are_refused(serve, provider, headers):
    assert serve().ask(headers=headers).status_code == 403
    assert not provider.received


def test_the_providers_key_comes_from_the_environment_else_from_the_caller(serve, provider, monkeypatch):
    monkeypatch.setenv("MAIN_KEY", "sk-ours")
    with SimulatedProvider() as other:
        providers = {
            "main": {"base_url": provider.url, "api_key_env": "MAIN_KEY"},
            "other": {"base_url": other.url, "self_hosted": True},
        }
        gateway = serve(providers=providers, models=provider.settings()["models"] | {"o": {"provider": "other"}})
        gateway.agent("chat").step()
        gateway.agent("messages").step()
        gateway.agent(model="o").step()
    assert provider.received[0].headers["authorization"] == "Bearer sk-ours"
    assert provider.received[1].headers["x-api-key"] == "sk-ours"
    assert other.received[0].headers["authorization"] == "Bearer sk-test"
