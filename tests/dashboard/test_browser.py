"""In real Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from rienda.dashboard import sign_in_link
from rienda.testing import Reply, SimulatedProvider, traffic
from tests.support import Gateway, write_policy

PAGES = [
    "/",
    "/?range=30d&by=model",
    "/dashboard/runs",
    "/dashboard/run?id=quarterly-report",
    "/dashboard/inbox",
    "/dashboard/reports?period=daily",
    "/dashboard/reports?period=monthly",
    "/dashboard/breakeven",
]


@contextmanager
def filled(folder, runs):
    with (
        SimulatedProvider(traffic.script) as provider,
        Gateway(write_policy(folder, **traffic.settings(provider.url))) as gateway,
    ):
        traffic.fill(gateway, runs)
        yield gateway


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with filled(tmp_path_factory.mktemp("busy"), 60) as gateway:
        yield gateway


def sign_in(page, gateway, path="/"):
    page.goto(gateway.wait_for(sign_in_link(gateway.services, gateway.url)))
    if path != "/":
        page.goto(gateway.url + path)


def chart(page, name):
    script = "box => Chart.getChart(box.firstElementChild).data.datasets.map(each => [each.label, each.data])"
    return dict(page.locator(f"#{name}").evaluate(script))


def test_the_empty_page_says_how_to_begin_and_fills_in_by_itself(page, serve, provider):
    gateway = serve()
    page.goto(gateway.url)
    expect(page.locator("main")).to_contain_text(f"export OPENAI_BASE_URL={gateway.url}/v1")
    gateway.ask()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert sum(chart(page, "spend")["(none)"]) == pytest.approx(provider.bill)


def test_the_overview_agrees_with_the_receipts(page, busy):
    sign_in(page, busy, "/?range=7d")
    receipts = busy.receipts()
    assert {name: sum(costs) for name, costs in chart(page, "spend").items()} == {
        name: pytest.approx(sum(each["cost"] for each in receipts if each["department"] == name))
        for name in ("support", "sales", "engineering", "finance")
    }
    expect(page.locator(".tiles")).to_contain_text(f"${sum(each['cost'] for each in receipts):.2f}")
    saved = page.locator("#saved tr").all_inner_texts()
    assert ["estimate" in row for row in saved] == [True, False, True]
    assert all(float(row.rpartition("$")[2]) > 0 for row in saved[:2])
    for text in ("refund waits for approval", "whether send_payment took effect", "Outage of", "loop on search_inv"):
        expect(page.locator("#attention")).to_contain_text(text)


def test_a_loop_can_be_found_and_read_with_the_keyboard_alone(page, busy):
    sign_in(page, busy, "/dashboard/runs")
    expect(page.locator(".runs tbody tr")).to_have_count(25)
    page.keyboard.press("/")
    page.keyboard.type("reconc")
    expect(page.locator(".runs tbody tr")).to_have_count(3)
    while not page.evaluate("document.activeElement.matches('a.id')"):
        page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Enter")

    expect(page.locator("h1")).to_contain_text("stopped: loop")
    marked = page.locator(".timeline .repeat b").all_inner_texts()
    assert marked == ["search_invoices"] * page.locator(".timeline b", has_text="search_invoices").count()
    assert len(marked) >= 3
    (summary := page.locator(".repeat summary").first).focus()
    page.keyboard.press("Enter")
    page.evaluate("new Promise(done => document.addEventListener('rienda:refreshed', done))")
    expect(page.locator(".repeat pre", has_text="No invoices match.").first).to_be_visible()
    expect(summary).to_be_focused()


def test_every_page_fits_a_phone_in_both_themes(page, busy):
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, busy)

    def brightness():
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.get_by_role("button", name="Theme").click()
    for path in PAGES:
        assert page.goto(busy.url + path).status == 200
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert brightness() > 200


def test_the_break_even_curves_follow_the_assumptions(page, busy):
    page.goto(f"{busy.url}/dashboard/breakeven?tokens_per_day=50M")
    assert chart(page, "curves").keys() == {"API", "Self-hosted", "Break-even", "Your volume"}
    page.get_by_label("the people who run it").fill("0")
    expect(page.locator(".tiles")).to_contain_text("6.7M")
    assert chart(page, "curves")["Self-hosted"][0] == {"x": 0, "y": 880}
    page.get_by_label("Share of the tokens").fill("25")
    expect(page.get_by_role("alert")).to_contain_text("not between 0 and 1")


def test_the_inbox_acts_on_each_kind(page, tmp_path):
    with filled(tmp_path, 0) as gateway:
        sign_in(page, gateway, "/dashboard/inbox")
        expect(page.locator("#approvals pre")).to_contain_text('"amount": 249.0')
        for button, notice in [("Approve", "Approved"), ("It did not", "did not happen"), ("Close", "is closed")]:
            page.get_by_role("button", name=button).click()
            expect(page.get_by_role("status")).to_contain_text(notice)
        expect(page.locator(".item")).to_have_count(0)
        statuses = {each["tool"]: each["status"] for each in gateway.receipts()}
        assert (statuses["refund"], statuses["send_payment"]) == ("ok", "error")


def test_a_run_is_stopped_and_resumed_by_its_buttons(page, serve):
    gateway = serve(auth="keys")
    admin, agent = (gateway.cli("keys", "create", *words)[0]["key"] for words in (["ops", "--admin"], ["app"]))

    def ask():
        return gateway.ask(run="job", headers={"x-rienda-key": agent}).status_code

    ask()
    page.goto(gateway.url)
    page.get_by_label("Admin key").fill(admin)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("link", name="job").click()
    page.get_by_role("button", name="Stop", exact=True).click()
    expect(page.locator("h1")).to_contain_text("stopped: operator")
    assert ask() == 402
    page.get_by_label("Add $").fill("2.50")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#limits")).to_contain_text("of $7.50")
    assert ask() == 200


def test_what_an_agent_wrote_stays_text(page, serve, provider):
    markup = "\"'><img src=x><b id=made>{{7*7}}"
    provider.script = lambda received: Reply(markup, [(markup, {markup: markup})])
    gateway = serve(record="content", tools={"pay": {"approval": True}}, approvals={"timeout_ms": 60_000})
    (key,) = gateway.cli("keys", "create", "app", "--department", markup)
    gateway.agent(run=markup, key=key["key"], task=markup).work(lambda name, arguments: markup)
    provider.script = lambda received: Reply(tools=[("pay", {"to": f"{markup}\u202e"})])

    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.agent().step)
        sign_in(page, gateway, "/dashboard/runs")
        page.get_by_role("link", name=markup).click()
        expect(page.locator(".timeline pre").first).to_have_text(markup)
        for url in [page.url, *[gateway.url + path for path in ("/", "/dashboard/reports", "/dashboard/inbox")]]:
            page.goto(url)
            expect(page.locator("main")).to_contain_text("<b id=made>{{7*7}}")
            assert page.locator("#made, main img").count() == 0
        expect(page.locator("#approvals pre")).to_contain_text("\\u202e")
        page.get_by_role("button", name="Deny").click()
