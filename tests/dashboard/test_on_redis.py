import re

from rienda.testing import Reply
from tests.scale.redis_server import DURABLE, RedisServer
from tests.support import Gateway, http, write_policy


def test_the_pages_show_runs_that_live_in_redis(provider, tmp_path):
    provider.script = lambda received: Reply("Stuck.", [("search", {"page": 1})])
    with (
        RedisServer(tmp_path / "redis", *DURABLE) as redis,
        Gateway(write_policy(tmp_path, provider, stores={"state": redis.url})) as gateway,
    ):
        gateway.agent(run="nightly-invoices").work(lambda name, arguments: "nothing")
        gateway.ask(run="greeting")

        def page(path):
            return http.get(gateway.url + path).text

        def listed(query):
            return re.findall(r'class="id"[^>]*>([^<]+)', page(f"/dashboard/runs?{query}"))

        assert listed("") == ["greeting", "nightly-invoices"]
        assert listed("q=invoice") == listed("state=stopped") == ["nightly-invoices"]
        assert "repeat 2" in page("/dashboard/run?id=nightly-invoices")
        assert "Run nightly-invoices was stopped in a loop on search." in page("/")
        assert "{page: number}" in page("/dashboard/reports")
