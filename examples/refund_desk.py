"""What the framework examples share: a refund whose answer is lost, and a model that asks for it twice."""

import secrets

from stand_in import model_endpoint

ORDER = f"A-{secrets.token_hex(3)}"  # a new one each time, since an unknown outcome blocks its call for a day
TASK = f"Refund order {ORDER}."

refunded = []


def refund(order: str) -> str:
    """Refund an order."""
    refunded.append(order)
    raise ConnectionResetError("the bank acted, but its answer was lost")


def endpoint():
    return model_endpoint([("refund", {"order": ORDER})] * 2, "FINAL_ANSWER: the refund needs to be checked.")


def report(answer, run):
    print(answer)
    print(f"Refunds made: {len(refunded)}. Outcomes: {[each.status for each in run.receipts if each.tool]}")
