"""An agent on the official OpenAI client that knows nothing of Rienda, and has been given a task with no end.

rienda run --max-cost 0.05 -- python examples/capped_agent.py gpt-4o-mini
"""

import itertools
import json
import sys

from openai import APIStatusError, OpenAI

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The current weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}
CITIES = ["Madrid", "Seoul", "Lima", "Busan", "Dublin", "Quito", "Toronto", "Jeju", "Bilbao", "Perth"]
MAX_STEPS = 3


def get_weather(city: str) -> str:
    return f"{city}: {len(city) * 3} °C, and dry"


def report_on(client: OpenAI, model: str, city: str) -> str:
    messages = [{"role": "user", "content": f"What is the weather in {city}?"}]
    for _ in range(MAX_STEPS):
        answer = client.chat.completions.create(model=model, messages=messages, tools=[WEATHER], max_tokens=64)
        messages.append(message := answer.choices[0].message)
        if not message.tool_calls or answer.choices[0].finish_reason == "length":
            break
        for call in message.tool_calls:
            result = get_weather(json.loads(call.function.arguments)["city"])
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content or ""


def main(model: str = "gpt-4o-mini") -> None:
    client = OpenAI()
    for city in itertools.cycle(CITIES):
        print(f"{city}: {(report := report_on(client, model, city))}", flush=True)
        if report.startswith("[Stopped by Rienda"):
            return


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except APIStatusError as error:
        sys.exit(error.message)
