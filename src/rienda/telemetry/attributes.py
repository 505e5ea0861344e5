"""What spans say: OpenTelemetry's GenAI conventions, and what OpenInference and Langfuse add to them."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from rienda.core.money import dollars
from rienda.core.receipt import Receipt
from rienda.core.run import Run
from rienda.store.contents import Content, Said
from rienda.telemetry.steps import Exchange, Step

Attributes = dict[str, Any]  # None leaves an attribute out

KIND = "openinference.span.kind"

_FINISH = {"stop": "stop", "calls": "tool_call", "length": "length", "other": "other"}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _in_and_out(given: str, made: str) -> Attributes:
    return {"input.value": given or None, "output.value": made or None}


def of_any(run: Run, user: str, department: str) -> Attributes:
    """On every span, since collectors filter spans, not traces."""
    return {
        "gen_ai.conversation.id": run.id,
        "session.id": run.id,
        "user.id": user or None,
        "rienda.key": run.owner or None,
        "rienda.department": department or None,
    }


def of_run(run: Run, task: str, outcome: str) -> Attributes:
    return {
        KIND: "AGENT",
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.id": run.id,
        "gen_ai.agent.name": run.owner or None,
        "rienda.run.cost": dollars(run.spent),
        "rienda.run.max_cost": None if run.cap is None else dollars(run.cap),
        "rienda.run.model_calls": run.model_calls,
        "rienda.run.tool_calls": run.tool_calls,
        "rienda.stop": run.stop and run.stop.reason.value,
        "rienda.observed_stop": run.observed and run.observed.reason.value,
        **_in_and_out(task, outcome),
    }


def of_attempt(receipt: Receipt, step: Step, content: Content | None) -> tuple[str, Attributes]:
    """The span's name, and its attributes."""
    if receipt.kind == "tool":
        subject, own = receipt.tool, _of_tool(receipt, content)
    elif receipt.kind == "search":
        subject, own = "knowledge", _of_search(step.given, content)
        own["rienda.best_score"] = receipt.details.get("best_score")
    else:
        subject, own = receipt.model, _of_model(receipt, step.exchange, content)
    own["rienda.receipt.id"], own["rienda.status"] = receipt.id, receipt.status
    own["rienda.attempt"], own["rienda.deadline_remaining_ms"] = receipt.attempt, receipt.deadline_remaining_ms
    if receipt.status != "ok":
        own["error.type"] = receipt.error or receipt.status
    return f"{own['gen_ai.operation.name']} {(subject or '')[:120]}", own


def _of_tool(receipt: Receipt, content: Content | None) -> Attributes:
    own: Attributes = {
        KIND: "TOOL",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": receipt.tool,
        "gen_ai.tool.call.id": receipt.tool_call_id,
    }
    if content:
        own |= {"gen_ai.tool.call.arguments": content.arguments, "gen_ai.tool.call.result": content.result}
        own |= _in_and_out(content.arguments, content.result)
    return own


def _of_search(given: Mapping[str, Any], content: Content | None) -> Attributes:
    results = given.get("results", ())
    own: Attributes = {
        KIND: "RETRIEVER",
        "gen_ai.operation.name": "retrieval",
        "gen_ai.data_source.id": "knowledge",
        "gen_ai.retrieval.documents": _json([{"id": str(each["id"]), "score": each["score"]} for each in results]),
    }
    for index, result in enumerate(results):
        document = f"retrieval.documents.{index}.document"
        own[f"{document}.id"], own[f"{document}.score"] = str(result["id"]), float(result["score"])
        if content:
            own[f"{document}.content"] = content.passages[index].text
            own[f"{document}.metadata"] = _json({"source": content.passages[index].source})
    if content:
        own |= {"gen_ai.retrieval.query.text": content.query} | _in_and_out(content.query, _json(content.passages))
    return own


def _of_model(receipt: Receipt, exchange: Exchange | None, content: Content | None) -> Attributes:
    embeds, prompt = exchange and exchange.wire.name == "embeddings", receipt.details.get("prompt", {})
    own: Attributes = {
        KIND: "EMBEDDING" if embeds else "LLM",
        "gen_ai.operation.name": "embeddings" if embeds else "chat",
        "gen_ai.provider.name": receipt.provider or "rienda",
        "gen_ai.request.model": exchange.served[:256] if exchange else receipt.model,
        "gen_ai.usage.input_tokens": receipt.input_tokens,
        "gen_ai.usage.output_tokens": receipt.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": receipt.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": receipt.reasoning_tokens or None,
        "gen_ai.prompt.name": prompt.get("name"),
        "http.response.status_code": receipt.http_status,
        "rienda.prompt.version": prompt.get("version"),
        "rienda.cost": dollars(receipt.cost),
        "rienda.cost_is_estimate": receipt.estimated or None,
        "rienda.trial": next((kind for kind in ("shadow", "eval") if kind in receipt.details), None),
    }
    if not exchange:
        return own
    own["rienda.asked_model"] = exchange.asked[:256] if exchange.asked != exchange.served else None
    own["gen_ai.request.stream"], own["gen_ai.request.max_tokens"] = exchange.stream or None, exchange.max_output
    finish = _FINISH[exchange.answer.finish] if exchange.answer else None
    if exchange.answer and not embeds:
        own["gen_ai.response.id"], own["gen_ai.response.finish_reasons"] = exchange.answer.id or None, [finish]
    if content:
        answers = [_message(content.answer) | {"finish_reason": finish}] if content.answer and not embeds else []
        own["gen_ai.input.messages"] = _json([_message(said) for said in content.prompt])
        own["gen_ai.output.messages"] = _json(answers) if answers else None
        own |= _in_and_out(plain(content.prompt[-1] if content.prompt else None), plain(content.answer))
    return own


def plain(said: Said | None) -> str:
    if not said:
        return ""
    calls = [f"{call.name}({call.arguments})" for call in said.calls]
    return "\n".join(filter(None, [*[result.text for result in said.results], said.text, *calls]))


def _message(said: Said) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [
        {"type": "tool_call_response", "id": result.id, "response": result.text} for result in said.results
    ]
    parts += [
        {"type": kind, "content": text} for kind, text in (("reasoning", said.reasoning), ("text", said.text)) if text
    ]
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments} for call in said.calls
    ]
    return {"role": said.role, "parts": parts}


def decisions(receipt: Receipt, run: Run) -> Iterator[tuple[str, Attributes]]:
    """(guard, attributes) of each guard that did more than let the attempt pass."""
    details = receipt.details

    def decided(guard: str, decision: object, **facts: object) -> tuple[str, Attributes]:
        own = {KIND: "GUARDRAIL", "rienda.guard": guard, "rienda.guard.decision": decision, "output.value": decision}
        return guard, own | {f"rienda.guard.{name}": value for name, value in facts.items()}

    if masked := details.get("masked"):
        yield decided("privacy", "masked", counts=_json(masked))
    if "loop" in details and receipt.stop != "loop":
        yield decided("loop", details["loop"], repeated_calls=details.get("repeated_calls"))
    if "context" in details:
        yield decided("context", "cut", **details["context"])
    if "cache" in details:
        yield decided("cache", details["cache"], match=details.get("match"))
    if "route" in details:
        yield decided("router", details["route"], escalated=details.get("escalated"))
    if details.get("tier", 1) != 1:
        yield decided("fallback", f"tier {details['tier']}")
    if receipt.stop:
        stop = run.stop if run.stop and run.stop.reason is receipt.stop else None
        facts = {"tool": stop.tool or None, "pattern": stop.pattern or None} if stop else {}
        guard = {"loop": "loop", "denied": "permission", "operator": "operator"}.get(receipt.stop, "budget")
        yield decided(guard, "stopped", reason=receipt.stop.value, **facts)


def for_langfuse(own: Attributes, run: Run, receipt: Receipt | None) -> Attributes:
    kind = own[KIND].lower()
    extra: Attributes = {
        "langfuse.observation.type": "generation" if kind == "llm" else kind,
        "langfuse.session.id": run.id,
        "langfuse.user.id": own["user.id"],
        "langfuse.trace.metadata.key": own["rienda.key"],
        "langfuse.trace.metadata.department": own["rienda.department"],
        "langfuse.observation.input": own.get("gen_ai.input.messages") or own.get("input.value"),
        "langfuse.observation.output": own.get("gen_ai.output.messages") or own.get("output.value"),
    }
    if receipt and receipt.kind == "model":
        # Langfuse adds the kinds of usage up, so none may include another.
        usage = {
            "input": receipt.input_tokens - receipt.cached_tokens,
            "input_cached_tokens": receipt.cached_tokens,
            "output": receipt.output_tokens - receipt.reasoning_tokens,
            "output_reasoning_tokens": receipt.reasoning_tokens,
        }
        extra["langfuse.observation.model.name"] = own["gen_ai.request.model"]
        extra["langfuse.observation.usage_details"] = _json(usage)
        extra["langfuse.observation.cost_details"] = _json({"total": dollars(receipt.cost)})
        # Langfuse's own prompt versions are whole numbers, so any other kind can only be metadata.
        version = own["rienda.prompt.version"]
        extra["langfuse.observation.prompt.name"] = own["gen_ai.prompt.name"]
        extra["langfuse.observation.prompt.version"] = int(version) if str(version).isdecimal() else None
        extra["langfuse.observation.metadata.prompt_version"] = version
    return extra
