import time

from rienda.store.retention import DAY_S, prune


def test_a_named_run_is_forgotten_only_after_a_year_or_a_longer_retention(serve):
    gateway = serve(pii={"enabled": False})
    gateway.ask(run="named")

    def is_kept(idle_days, retention_days):
        gateway.wait_for(prune(gateway.services.database, time.time() + idle_days * DAY_S, retention_days))
        return bool(gateway.wait_for(gateway.services.runs.named("named")))

    assert [is_kept(364, 1), is_kept(366, 400), is_kept(366, 30)] == [True, True, False]
