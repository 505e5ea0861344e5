"""An agent that answers from the company's documents, and cites them.

    rienda knowledge add examples/handbook --department support --security-level 1
    python examples/cited_answers.py "How long does a refund take?" --department support --clearance 1

It needs `pip install openai`, and OPENAI_API_KEY or a model in rienda.yaml.
"""

import argparse
import json
import re

from openai import OpenAI

import rienda
from rienda.core.errors import Refusal
from rienda.knowledge import TOOL, Result, as_tool_result

# The instructions never hold retrieved text: that reaches the model only as a tool's result.
INSTRUCTIONS = (
    "Answer from the company's documents, which you can search. After each claim, put the number of the passage that "
    "supports it, as in [1]. If the passages don't answer the question, say so. Answer in the user's language."
)
SEARCH = {
    "type": "function",
    "function": {"name": TOOL["name"], "description": TOOL["description"], "parameters": TOOL["input_schema"]},
}


def answer(client: OpenAI, model: str, question: str) -> str:
    """The answer, with the sources that it cites. The run's limits end the loop."""
    messages: list = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    shown: list[Result] = []
    while True:
        message = client.chat.completions.create(model=model, messages=messages, tools=[SEARCH]).choices[0].message
        if not message.tool_calls:
            return with_sources(message.content or "", shown)
        messages.append(message)
        for call in message.tool_calls:
            try:  # the model chooses the words; who is asking comes from the run
                found = rienda.search(json.loads(call.function.arguments)["query"])
                result = as_tool_result(found, first=len(shown) + 1)
                shown += found
            except (ValueError, KeyError, TypeError, Refusal) as error:
                result = f"The search failed: {error}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def with_sources(text: str, shown: list[Result]) -> str:
    """Sources come from the searches, not from the model, so a citation that it made up is exposed."""
    places = {n: ", ".join(filter(None, [each.source, each.location])) for n, each in enumerate(shown, 1)}
    cited = {int(n) for group in re.findall(r"\[([\d, ]+)\]", text) for n in re.findall(r"\d+", group)}
    return "\n".join([text, "", *(f"[{n}] {places.get(n, 'no such passage was found')}" for n in sorted(cited))])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Answer a question from the knowledge base, with citations.")
    parser.add_argument("question")
    parser.add_argument("--department", required=True)
    parser.add_argument("--clearance", type=int, required=True)
    parser.add_argument("--model", default="gpt-4o-mini")
    options = parser.parse_args()
    client = OpenAI(api_key="unused", http_client=rienda.http_client())  # Rienda adds the provider's key
    with rienda.run(department=options.department, clearance=options.clearance, max_steps=8, max_estimated_cost=0.1):
        print(answer(client, options.model, options.question))
