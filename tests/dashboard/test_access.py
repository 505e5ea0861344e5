import re

import httpx2
import pytest

from rienda.core.call import Caller
from rienda.dashboard import sign_in_link
from rienda.dashboard.actions import NOTICES
from rienda.dashboard.routes import PAGES
from rienda.gateway.server import BackgroundGateway
from rienda.policy import load_policy
from rienda.store.keys import Key
from rienda.store.unknowns import Unknown, Unknowns
from tests.support import http, write_policy
from tests.telemetry.books import book


def visitor(gateway):
    return httpx2.Client(base_url=gateway.url, verify=False, trust_env=False, follow_redirects=True, timeout=60)


def make_key(gateway, name, admin=False):
    return gateway.wait_for(gateway.services.keys.create(Key(name, gateway.services.now(), admin=admin)))


def signed_in(gateway):
    """A client with an admin's session, and the token of its forms."""
    client = visitor(gateway)
    page = client.get(gateway.wait_for(sign_in_link(gateway.services, gateway.url)))
    return client, re.search(r'name="token" value="(\w+)"', page.text)[1]


def test_under_keys_only_an_admin_may_look(serve):
    gateway = serve(auth="keys")
    tokens = {"": 401, "rk-unknown": 401, make_key(gateway, "app"): 403, make_key(gateway, "ops", admin=True): 200}
    book(gateway, [{"run_id": "secret-job"}])
    for token, status in tokens.items():
        for path in PAGES:
            response = http.get(f"{gateway.url}{path}?id=secret-job", headers={"x-rienda-key": token} if token else {})
            assert response.status_code == status, path
            assert status == 200 or "secret-job" not in response.text


def test_on_loopback_anyone_may_look_but_only_an_admin_may_act(serve):
    gateway = serve()
    gateway.ask(run="job")
    assert ">job</a>" in http.get(f"{gateway.url}/dashboard/runs").text
    for action in NOTICES:
        assert http.post(f"{gateway.url}/dashboard/{action}", data={"id": "job"}).status_code == 401
    assert gateway.run("job")["status"] == "running"


def test_the_link_works_once_and_on_any_worker(serve):
    one, other = serve(auth="keys"), serve(auth="keys")
    link = one.wait_for(sign_in_link(one.services, other.url))
    first = visitor(other).get(link)
    assert first.status_code == 200
    assert "HttpOnly; SameSite=Lax" in first.history[0].headers["set-cookie"]
    assert visitor(other).get(link).status_code == 401


def test_a_session_ends_with_its_key_or_on_signing_out(serve):
    gateway = serve(auth="keys")
    client = visitor(gateway)
    assert client.post("/dashboard/sign-in", data={"key": make_key(gateway, "app")}).status_code == 401
    assert client.post("/dashboard/sign-in", data={"key": make_key(gateway, "ops", admin=True)}).status_code == 200
    gateway.wait_for(gateway.services.keys.revoke("ops"))
    make_key(gateway, "ops", admin=True)
    assert client.get("/").status_code == 401

    client, token = signed_in(gateway)
    cookies = dict(client.cookies)
    client.post("/dashboard/sign-out", data={"token": token})
    client.cookies.update(cookies)
    assert client.get("/").status_code == 401


@pytest.mark.parametrize("auth", ["keys", "optional"])
def test_another_site_cannot_act_with_an_admins_session(serve, auth):
    gateway = serve(auth=auth)
    book(gateway, [{"run_id": "job"}])
    (client, token), (_, anothers) = signed_in(gateway), signed_in(gateway)
    for given, headers in [
        ("", {}),
        (anothers, {}),
        (token, {"origin": "https://elsewhere.example"}),
        (token, {"origin": "null"}),
        (token, {"sec-fetch-site": "same-site"}),
    ]:
        assert client.post("/dashboard/stop", data={"id": "job", "token": given}, headers=headers).status_code == 403
    assert client.get("/dashboard/stop", params={"id": "job", "token": token}).status_code == 404
    assert gateway.run("job")["status"] == "running"
    response = client.post("/dashboard/stop", data={"id": "job", "token": token}, headers={"origin": gateway.url})
    assert gateway.run("job")["status"] == "stopped"
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


def test_the_gateway_of_one_run_has_no_dashboard(tmp_path):
    with BackgroundGateway(load_policy(write_policy(tmp_path)), confined_to=Caller(run_id="job")) as gateway:
        assert http.get(gateway.url).status_code == 404


def test_odd_addresses_get_a_page_that_explains(serve):
    gateway = serve()
    gateway.ask()
    for path, status in {
        "/?range=1y": 400,
        "/dashboard/runs?cursor=-1": 400,
        f"/dashboard/runs?cursor={10**30}": 400,
        "/dashboard/runs?q=%00%ff%22%27": 200,
        "/dashboard/run?id=nobody": 404,
        "/dashboard/reports?csv=nothing": 400,
        "/dashboard/breakeven?throughput=0": 400,
        "/dashboard/breakeven?tokens_per_day=1e15&throughput=0.01&peak=10000": 200,
        "/dashboard/breakeven?input_price=0&output_price=0&gpu_monthly=0": 200,
        "/dashboard/static/..%2froutes.py": 404,
    }.items():
        response = http.get(gateway.url + path)
        assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8"), path


def test_a_long_timeline_is_paged_and_keeps_its_running_total(serve):
    gateway = serve()
    book(gateway, [{"run_id": "job", "cost": 0.01, "ago": 250 - step} for step in range(250)])
    path, totals = "/dashboard/run?id=job", []
    while path:
        text = http.get(gateway.url + path).text
        totals = [float(each) for each in re.findall(r'title="\$([\d.]+) so far"', text)] + totals
        path = (earlier := re.search(r'href="([^"]+)">Earlier', text)) and earlier[1].replace("&amp;", "&")
    assert totals == [step / 100 for step in range(1, 251)]


def test_an_admins_key_cannot_resolve_its_own_call(serve):
    gateway = serve()
    unknowns = gateway.services.shared(Unknowns)
    call = Unknown("unkn_1", "effect", "job", "agent", "", "pay", "{}", gateway.services.now(), "idem", [("job", "r")])
    gateway.wait_for(unknowns.begin(call))
    gateway.wait_for(unknowns.end(call, succeeded=False))
    for name, status, left in ("agent", 403, 1), ("ops", 303, 0):
        headers = {"x-rienda-key": make_key(gateway, name, admin=True)}
        response = http.post(f"{gateway.url}/dashboard/did-not", data={"id": call.id}, headers=headers)
        assert (response.status_code, len(gateway.wait_for(unknowns.open()))) == (status, left)
