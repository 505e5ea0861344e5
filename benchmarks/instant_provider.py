"""A provider that answers at once, so that a benchmark measures the gateway: instant_provider.py PORT."""

import asyncio
import json
import secrets
import sys

import uvloop
from aiohttp import web

CHUNKS = 200
PACED_CHUNKS, PACE_S = 50, 0.02
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "m"}


def frame(**fields: object) -> bytes:
    return f"data: {json.dumps({**HEAD, 'object': 'chat.completion.chunk', **fields})}\n\n".encode()


def delta(said: dict, finish: str | None = None) -> bytes:
    return frame(choices=[{"index": 0, "delta": said, "finish_reason": finish}])


FRAMES = [delta({"role": "assistant"})] + [delta({"content": f" word{number}"}) for number in range(CHUNKS)]
USAGE = frame(choices=[], usage={"prompt_tokens": 250, "completion_tokens": CHUNKS, "total_tokens": 250 + CHUNKS})
ENDING = delta({}, "stop") + USAGE + b"data: [DONE]\n\n"


def named(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def tokens(read: int, written: int) -> dict:
    return {"input_tokens": read, "output_tokens": written}


def a_response(item: dict | None, usage: dict | None, id: str = "resp_1") -> dict:
    status, output = ("completed", [item]) if item else ("in_progress", [])
    usage = usage and usage | {"total_tokens": sum(usage.values())}
    head = {"id": id, "object": "response", "created_at": 1, "model": "m"}
    return head | {"status": status, "output": output, "usage": usage}


def output_text(text: str) -> dict:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}


def a_message(content: list, stop_reason: str | None, usage: dict) -> dict:
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
    return head | {"content": content, "stop_reason": stop_reason, "usage": usage}


WORDS = [f" word{number}" for number in range(CHUNKS)]
WHOLE, PLACE = output_text("".join(WORDS)), {"item_id": "msg_1", "output_index": 0, "content_index": 0}
RESPONSES_FRAMES = [
    named("response.created", response=a_response(None, None))
    + named("response.output_item.added", output_index=0, item=WHOLE | {"content": []})
    + named("response.content_part.added", part=output_text("")["content"][0], **PLACE),
    *(named("response.output_text.delta", delta=word, **PLACE) for word in WORDS),
]
RESPONSES_ENDING = (
    named("response.output_text.done", text="".join(WORDS), **PLACE)
    + named("response.content_part.done", part=WHOLE["content"][0], **PLACE)
    + named("response.output_item.done", output_index=0, item=WHOLE)
    + named("response.completed", response=a_response(WHOLE, tokens(250, CHUNKS)))
)
MESSAGES_FRAMES = [
    named("message_start", message=a_message([], None, tokens(250, 1)))
    + named("content_block_start", index=0, content_block={"type": "text", "text": ""}),
    *(named("content_block_delta", index=0, delta={"type": "text_delta", "text": word}) for word in WORDS),
]
MESSAGES_ENDING = (
    named("content_block_stop", index=0)
    + named("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": CHUNKS})
    + named("message_stop")
)


def chat_document(read: int, text: str, call_id: str | None, arguments: dict) -> dict:
    message, finish = {"role": "assistant", "content": text}, "stop"
    if call_id:
        call = {"id": call_id, "type": "function", "function": {"name": "tool_0", "arguments": json.dumps(arguments)}}
        message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    usage = {"prompt_tokens": read, "completion_tokens": 20, "total_tokens": read + 20}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {**HEAD, "object": "chat.completion", "choices": choices, "usage": usage}


def responses_document(read: int, text: str, call_id: str | None, arguments: dict) -> dict:
    call = {"type": "function_call", "id": "fc_1", "call_id": call_id, "name": "tool_0"}
    item = call | {"arguments": json.dumps(arguments)} if call_id else output_text(text)
    return a_response(item, tokens(read, 20), f"resp_{secrets.token_hex(12)}")


def messages_document(read: int, text: str, call_id: str | None, arguments: dict) -> dict:
    call = {"type": "tool_use", "id": call_id, "name": "tool_0", "input": arguments}
    block, stop_reason = (call, "tool_use") if call_id else ({"type": "text", "text": text}, "end_turn")
    return a_message([block], stop_reason, tokens(read, 20))


PROTOCOLS = {
    "/v1/chat/completions": (chat_document, FRAMES, ENDING),
    "/v1/responses": (responses_document, RESPONSES_FRAMES, RESPONSES_ENDING),
    "/v1/messages": (messages_document, MESSAGES_FRAMES, MESSAGES_ENDING),
}


async def answer(request: web.Request) -> web.StreamResponse:
    body, (document, frames, ending) = await request.read(), PROTOCOLS[request.path]
    if b'"stream":true' in body or b'"stream": true' in body:
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        if b"[paced]" in body:
            for each in frames[: PACED_CHUNKS + 1]:
                await response.write(each)
                await asyncio.sleep(PACE_S)
        else:
            for each in frames:  # an HTTP chunk for each event, as providers send them
                await response.write(each)
        await response.write_eof(ending)
        return response
    call_id = f"call_{secrets.token_hex(12)}" if b'"tools"' in body else None
    text, arguments = f"It is answer {secrets.token_hex(4)}.", {"path": f"notes/{secrets.token_hex(3)}.txt"}
    return web.json_response(document(len(body) // 4, text, call_id, arguments))


async def models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": "m", "object": "model"}]})


async def accept(request: web.Request) -> web.Response:
    await request.read()
    return web.Response()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.post(path, answer) for path in PROTOCOLS])
    app.add_routes([web.get("/v1/models", models), web.route("*", "/{rest:.*}", accept)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None, loop=uvloop.new_event_loop())
