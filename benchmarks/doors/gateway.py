"""The gateway: each protocol beside smg, and each feature beside a gateway that has it off."""

import json

import contenders
from workloads import PROSE, excerpt

from doors import Bench, Client, Side, case
from doors.inputs import (
    LARGE,
    NO_NAMES,
    PATHS,
    PLAIN,
    PRICE,
    SENTENCES,
    SHORT_AND_LONG,
    SIZES,
    SMALL,
    agent,
    embedding,
    question,
    reader_key,
    request,
    user,
)

WITHOUT = "the gateway without it"
SMALL_AND_AGENT = {"1 KB": question(SMALL), "agent": agent()}


def peer(bench: Bench, protocol: str, client: Client) -> Side:
    if not bench.smg:
        return bench.over_http(bench.provider, client, "the provider alone")
    backend = "anthropic" if protocol == "messages" else "openai"
    command = [backend if part == "openai" else part for part in contenders.smg(bench.smg, bench.provider.url)]
    return bench.over_http(bench.keep(backend, lambda: bench.start(command, "/readiness")), client, "smg")


for protocol in PATHS:
    clients = {label: question(size, protocol) for label, size in SIZES.items()}
    clients |= {"agent": agent(protocol), "stream": question(SMALL, protocol, stream=True)}

    @case("gateway", f"{protocol}, names off", clients)
    def plain_call(bench, given, protocol=protocol):
        return bench.over_http(bench.gateway(**NO_NAMES), given), peer(bench, protocol, given)


def switch(feature: str, inputs: dict[str, Client], settings) -> None:
    """Rows for a feature that the same requests meet once it is on. `settings` is given the provider's URL."""

    @case("gateway", feature, inputs)
    def sides(bench, given):
        with_it = bench.gateway(**PLAIN | settings(bench.provider.url))
        return bench.over_http(with_it, given), bench.over_http(bench.gateway(**PLAIN), given, WITHOUT)


def models(**settings: object) -> dict:
    """The model "m" with these settings, and two others."""
    usual = {"provider": "main", "price": PRICE}
    return {"models": {"m": usual | settings, "other": usual, "strong": usual}}


switch("masking, names off", SMALL_AND_AGENT, lambda url: NO_NAMES)
switch("masking, names on", SMALL_AND_AGENT, lambda url: {"pii": {}})
switch("tracing", SMALL_AND_AGENT, lambda url: {"telemetry": {"otlp_endpoint": f"{url}/v1/traces"}})
switch("recorded content", SMALL_AND_AGENT, lambda url: {"record": "content"})
switch("alerts", {"1 KB": question(SMALL)}, lambda url: {"alerts": {"webhook": f"{url}/hook"}})
switch("context limit", {"agent": agent()}, lambda url: {"context": {"max_tokens": 12_000}})
switch("shadow, 5%", SMALL_AND_AGENT, lambda url: models(shadow={"model": "other", "daily_cost": 10_000}))
switch("exact cache, a miss", {"1 KB": question(SMALL), "200 KB": question(LARGE)}, lambda url: models(cache="exact"))


@case("gateway", "exact cache, a hit", SIZES)
def exact_hit(bench, given):
    async def client(send, chance):
        for _ in range(10):
            await send(PATHS["chat"], request("chat", [user(PROSE[:given])]))

    cached = bench.gateway(**PLAIN, **models(cache="exact"))
    return bench.over_http(cached, client), bench.over_http(bench.gateway(**PLAIN), client, WITHOUT)


@case("gateway", "fallback, breaker open", SIZES)
def fallback(bench, given):
    providers = {"main": {"base_url": f"{bench.provider.url}/v1"}, "down": {"base_url": f"{bench.provider.url}/down"}}
    failing = bench.gateway(**PLAIN, **models(provider="down", fallback=["other"]), providers=providers)
    ours = bench.over_http(failing, question(given, expect={"x-rienda-tier": "2"}))
    return ours, bench.over_http(bench.gateway(**PLAIN), question(given), "a healthy call")


@case("gateway", "prompt file", SIZES)
def prompt_file(bench, given):
    system = {"role": "system", "content": PROSE[:1500]}
    (folder := bench.folder / "support").mkdir(exist_ok=True)
    prompt = {"name": "support", "version": 1, "model": "m", "messages": [system, user("Q: {{ text }}")]}
    (folder / "support.yaml").write_text(json.dumps(prompt))

    def client(body):
        async def ask(send, chance):
            for _ in range(10 if given == SMALL else 1):
                await send(PATHS["chat"], body(excerpt(chance, PROSE, given)))

        return ask

    by_name = client(lambda text: {"prompt": {"id": "support", "variables": {"text": text}}})
    in_full = client(lambda text: {"model": "m", "messages": [system, user(f"Q: {text}")]})
    ours = bench.over_http(bench.gateway(**PLAIN, prompts_dir=folder.name), by_name)
    return ours, bench.over_http(bench.gateway(**PLAIN), in_full, "the same messages in full")


@case("gateway", "router", SHORT_AND_LONG)
def router(bench, given):
    settings = models()
    settings["models"]["m"] = {"route": {"strong": "strong", "weak": "other"}}
    routed = bench.gateway(**PLAIN, **settings)
    ours = bench.over_http(routed, lambda send, chance: send(PATHS["chat"], request("chat", [user(given(chance))])))
    return ours, embedding(bench, given)


@case("gateway", "semantic cache, a miss", {"two sentences": lambda chance: " ".join(chance.sample(SENTENCES, 2))})
def semantic_miss(bench, given):
    """With what follows it: the answer is stored, and compared with its neighbours'."""
    cached = bench.gateway(**PLAIN, **models(cache="semantic"))
    ours = bench.over_http(cached, lambda send, chance: send(PATHS["chat"], request("chat", [user(given(chance))])))
    return ours, embedding(bench, given)


@case("gateway", "search, 40 documents", SHORT_AND_LONG, aim=2)
def search(bench, given):
    key = {"x-rienda-key": reader_key(bench)}

    async def client(send, chance):
        assert b'"source"' in await send("/v1/knowledge/search", {"query": given(chance)}, key)

    return bench.over_http(bench.gateway(), client), embedding(bench, given)
