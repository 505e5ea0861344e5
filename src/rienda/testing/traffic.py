"""A made-up day of agents' work, sent through the real engine to the simulated provider, for demos and screenshots."""

import asyncio
import json
import math
import time
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from rienda.assembly import open_engine
from rienda.core.call import Caller
from rienda.core.money import nano
from rienda.core.outlet import Collector
from rienda.core.run import Limits
from rienda.gateway.server import BackgroundGateway
from rienda.policy.tools import Tool
from rienda.services import Services
from rienda.store.approvals import Approvals
from rienda.testing.provider import Received, Reply
from rienda.testing.streams import Json
from rienda.tools.call import ToolCall
from rienda.tools.contract import contract_of
from rienda.tools.desk import Desk
from rienda.tools.execution import Execution
from rienda.tools.tasks import TaskHost
from rienda.wire import CHAT

REPLY_HEADER = "x-simulated-reply"  # the agent tells the provider what to say, so the provider needs no memory
HOURS = 24


def settings(provider_url: str, routed: bool = False) -> Json:
    """The rienda.yaml that `fill` needs. The router needs the `semantic` extra, and downloads a model."""
    small = {"provider": "main", "price": {"input": 0.15, "output": 0.6}}
    return {
        "record": "content",
        "providers": {"main": {"base_url": provider_url}, "reserve": {"base_url": provider_url}},
        "models": {
            "large": {"provider": "main", "price": {"input": 2.5, "output": 10}, "fallback": ["medium"]},
            "medium": {"provider": "reserve", "price": {"input": 1, "output": 5}},
            "small": small,
            "faq": {"provider": "main", "price": {"input": 2.5, "output": 10}, "cache": "exact"},
            "auto": {"route": {"strong": "large", "weak": "small"}} if routed else small,
        },
        "task_budget": {"max_estimated_cost": 0.5, "max_steps": 25},
        "tools": {"refund": {"approval": True}},
        "approvals": {"timeout_ms": 3_600_000},
        "outage": {"max_attempts": 1},
    }


def script(received: Received) -> Reply:
    wanted = json.loads(received.headers.get(REPLY_HEADER, "{}"))
    if wanted.pop("down", None) == received.request.model:
        return Reply("The service is overloaded.", status=503)
    return Reply(**wanted)


class Use(NamedTuple):
    tool: str
    arguments: Json
    result: str


class Job(NamedTuple):
    key: str
    department: str
    model: str
    task: str
    uses: Sequence[Use]
    answer: str
    name: str = ""
    parent: str = ""
    down: str = ""  # the model that fails meanwhile
    limits: Limits | None = None


_TOPICS = [
    "pricing",
    "churn",
    "latency",
    "onboarding",
    "renewals",
    "suppliers",
    "hiring",
    "returns",
    "fraud",
    "tariffs",
]
_QUESTIONS = ["When do you open on Saturdays?", "¿Cuánto tarda un envío a Sevilla?", "반품은 어떻게 하나요?"]


def _support(random: Random) -> Job:
    order = f"A-{random.randrange(10_000, 99_999)}"
    uses = [
        Use("find_order", {"id": order}, '{"status": "shipped", "carrier": "DHL", "phone": "+34 612 345 678"}'),
        Use("track_parcel", {"order": order}, "Held at the Madrid depot. The next delivery is tomorrow."),
    ]
    task = f"Where is my order {order}? Write to me at lucia.ferrer@example.com."
    return Job("support-bot", "support", "medium", task, uses, f"Order {order} is in Madrid, and arrives tomorrow.")


def _question(random: Random) -> Job:
    return Job("help-centre", "support", "faq", random.choice(_QUESTIONS), (), "The help centre has the details.")


def _sales(random: Random) -> Job:
    task = f"Draft a short follow-up on {random.choice(_TOPICS)} for account {random.randrange(900)}."
    return Job("sales-copilot", "sales", "auto", task, (), "Here is a draft of the follow-up.")


def _coding(random: Random) -> Job:
    topics = random.sample(_TOPICS, random.randint(2, 6))
    uses = [
        Use("read_file", {"path": f"src/{each}.py"}, f"def {each}(rows):\n    return sum(rows)\n" * 20)
        for each in topics
    ]
    uses += [Use("edit_file", {"path": f"src/{topics[0]}.py"}, "Edited."), Use("run_tests", {}, "41 passed")]
    name = f"fix-{topics[0]}-{random.randrange(1000, 9999)}"
    return Job("coding-agent", "engineering", "large", f"Fix the failing test of {topics[0]}.", uses, "Fixed.", name)


def _research(random: Random) -> Job:
    topics = random.sample(_TOPICS, random.randint(2, 4))
    uses = [Use("query_warehouse", {"table": each}, f"The figures on {each} rose this quarter.") for each in topics]
    return Job("analyst", "finance", "large", f"Sum up this quarter's {topics[0]}.", uses, "Most figures rose.")


def _stuck(random: Random) -> Job:
    search = Use("search_invoices", {"supplier": "Acme", "page": 1}, "No invoices match.")
    uses = [Use("read_ledger", {"month": "March"}, "One payment to Acme has no invoice."), *[search] * 12]
    name, answer = f"reconcile-{random.randrange(100, 999)}", "I could not find Acme's invoice. The rest is reconciled."
    return Job("analyst", "finance", "large", "Reconcile March's payments.", uses, answer, name)


def _day(random: Random, runs: int) -> list[tuple[float, Job]]:
    """(hours ago, job), oldest first. Work rises and falls over the day, and one model has a bad hour."""
    quarters = range(1, HOURS * 4)
    times = random.choices(
        quarters, [1.25 + math.cos((quarter / 4 - 5) / HOURS * math.tau) for quarter in quarters], k=runs
    )
    kinds = random.choices([_support, _question, _sales, _coding, _research], [6, 3, 3, 3, 2], k=runs)
    jobs = [((quarter + random.random()) / 4, kind(random)) for quarter, kind in zip(times, kinds, strict=True)]
    jobs += [(hours, _research(random)._replace(down="large", uses=())) for hours in (7.1, 7.4, 7.8, 8.2)]
    jobs += [(hours, _stuck(random)) for hours in (15, 6, 0.2)]
    jobs += [(0.9, _coding(random)._replace(limits=Limits(cost=nano(0.03))))]
    jobs += [(0.5, _support(random)._replace(down="medium"))]
    report = _research(random)._replace(name="quarterly-report")
    jobs += [
        (0.11, report),
        *[(0.1, _research(random)._replace(name=each, parent=report.name)) for each in _TOPICS[:2]],
    ]
    return sorted(jobs, key=lambda job: -job[0])


async def _work(services: Services, job: Job, random: Random) -> None:
    """A plain tool loop."""
    about = "What it does, when to use it and what it gives back. " * 40
    tools = [
        {"type": "function", "function": {"name": name, "description": about, "parameters": {"type": "object"}}}
        for name in dict.fromkeys(use.tool for use in job.uses)
    ]
    messages: list[Json] = [
        {"role": "system", "content": f"You work for the {job.department} team. Be brief."},
        {"role": "user", "content": job.task},
    ]
    for use in [*job.uses, None]:
        reply = {"text": job.answer, "tools": [use[:2]] if use else [], "output_tokens": random.randint(80, 700)}
        headers = {REPLY_HEADER: json.dumps(reply | {"down": job.down})}
        caller = Caller(job.key, job.department, run_id=job.name, limits=job.limits, headers=headers)
        caller.parents = (job.parent,) if job.parent else ()
        body = {"model": job.model, "messages": messages, "max_tokens": 800} | ({"tools": tools} if tools else {})
        await services.engine.handle(CHAT, json.dumps(body).encode(), caller, response := Collector())
        if response.status != 200 or not use:
            return
        if not (answer := json.loads(response.body)["choices"][0]["message"]).get("tool_calls"):
            return
        messages += [answer, {"role": "tool", "tool_call_id": answer["tool_calls"][0]["id"], "content": use.result}]


async def _lose_a_payment(services: Services) -> None:
    """A side effect that times out, so that nobody knows whether it happened."""
    ref = services.run_ref(Caller("analyst", "finance", run_id="pay-suppliers"))
    arguments, contract = b'{"amount":1200,"supplier":"Acme"}', contract_of(Tool(timeout_ms=20))
    call = ToolCall("send_payment", arguments, ref, contract, lambda key: asyncio.sleep(60))
    await Execution(services.shared(Desk), call, TaskHost()).outcome()


async def _fill(live: Services, runs: int, random: Random) -> None:
    began = clock = time.time() - HOURS * 3600

    def now() -> float:
        """It ticks whenever it is read, which gives each step a likely length."""
        nonlocal clock
        clock += random.uniform(0.02, 0.4)
        return clock

    async with open_engine(live.policy, now) as past:
        for hours, job in _day(Random(random.random()), runs):
            clock = began + (HOURS - hours) * 3600
            await _work(past, job, random)
    await _lose_a_payment(live)
    await _work(live, _coding(random), random)
    refund = Use("refund", {"order": "A-55120", "amount": 249.0, "reason": "arrived broken"}, "Refunded.")
    job = Job("support-bot", "support", "medium", "My lamp arrived broken.", [refund], "I have refunded it.")
    waiting = live.spawn(_work(live, job, random))
    while not (waiting.done() or await live.shared(Approvals).pending()):
        await asyncio.sleep(0.01)


def fill(gateway: BackgroundGateway, runs: int = 200, seed: int = 1) -> None:
    """The gateway must have `settings`, and its provider `script`. The past day is booked by a clock of its own."""
    gateway.wait_for(_fill(gateway.services, runs, Random(seed)))
