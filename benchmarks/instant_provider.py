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


async def chat(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    if b'"stream":true' in body or b'"stream": true' in body:
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        if b"[paced]" in body:
            for each in FRAMES[: PACED_CHUNKS + 1]:
                await response.write(each)
                await asyncio.sleep(PACE_S)
        else:
            for each in FRAMES:  # an HTTP chunk for each event, as providers send them
                await response.write(each)
        await response.write_eof(ENDING)
        return response
    message, finish = {"role": "assistant", "content": f"It is answer {secrets.token_hex(4)}."}, "stop"
    if b'"tools"' in body:
        function = {"name": "tool_0", "arguments": json.dumps({"path": f"notes/{secrets.token_hex(3)}.txt"})}
        call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 20, "total_tokens": len(body) // 4 + 20}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return web.json_response({**HEAD, "object": "chat.completion", "choices": choices, "usage": usage})


async def models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": "m", "object": "model"}]})


async def accept(request: web.Request) -> web.Response:
    await request.read()
    return web.Response()


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.add_routes(
        [web.post("/v1/chat/completions", chat), web.get("/v1/models", models), web.route("*", "/{rest:.*}", accept)]
    )
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None, loop=uvloop.new_event_loop())
