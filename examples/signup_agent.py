"""A whole sign-up agent under a contract of 60 s, 8 tool calls and $0.04: create an account, poll an inbox, confirm.

    python examples/signup_agent.py

With $OPENAI_API_KEY set, the model is gpt-4o-mini; without, a scripted stand-in. The site is simulated: its first
answer to a sign-up is lost, and its e-mail is slow.
"""

import json
import time
from pathlib import Path

from openai import OpenAI
from stand_in import MODEL, model_endpoint

import rienda

accounts: dict[str, dict] = {}  # the site's, by idempotency key


@rienda.tool
def create_account(address: str, idempotency_key: str) -> str:
    """Create an account. The site then e-mails a code."""
    if idempotency_key not in accounts:
        accounts[idempotency_key] = {"address": address, "code": "482913", "mail_at": time.time() + 1.8}
        raise ConnectionResetError("the site acted, but its answer was lost")
    return "Account created."


@rienda.tool
def read_inbox(address: str) -> str:
    """Read the newest e-mail."""
    for account in accounts.values():
        if account["address"] == address and time.time() >= account["mail_at"]:
            return f"Your code is {account['code']}."
    raise rienda.NotReady("the inbox is empty")


@rienda.tool
def confirm_code(code: str) -> str:
    """Confirm the account with the e-mailed code."""
    if not any(account["code"] == code for account in accounts.values()):
        raise ValueError("that code is wrong")
    return "Account confirmed."


TOOLS = {tool.__name__: tool for tool in (create_account, read_inbox, confirm_code)}
SCHEMAS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": TOOLS[name].__doc__,
            "parameters": {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]},
        },
    }
    for name, field in [("create_account", "address"), ("read_inbox", "address"), ("confirm_code", "code")]
]
ADDRESS = "ana@example.com"
SCRIPT = [
    ("create_account", {"address": ADDRESS}),
    ("read_inbox", {"address": ADDRESS}),
    ("confirm_code", {"code": "482913"}),
]


def sign_up(client: OpenAI) -> str:
    """The loop needs no limit of its own: a spent budget brings an answer without tool calls."""
    messages = [{"role": "user", "content": f"Sign {ADDRESS} up, and confirm the account."}]
    while True:
        message = client.chat.completions.create(model=MODEL, messages=messages, tools=SCHEMAS).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            outcome = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": outcome.text})


with (
    model_endpoint(SCRIPT, "The account is confirmed.") as endpoint,
    rienda.run(config=Path(__file__).with_name("signup_contract.json")) as run,
):
    print(sign_up(OpenAI(**endpoint, http_client=rienda.http_client())))

for receipt in run.receipts:
    name, left = receipt.tool or receipt.model, receipt.deadline_remaining_ms
    print(f"{name:16} attempt {receipt.attempt}  {receipt.status:8} {receipt.error or '':16} {left} ms left")
print(f"{len(accounts)} account, ${run.cost:.5f}")
