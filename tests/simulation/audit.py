"""The four promises, judged against the provider's and the shop's own records."""

from collections import Counter
from dataclasses import dataclass

from rienda.core.accounting import day_of
from rienda.core.run import run_key


@dataclass
class Books:
    receipts: list
    runs: dict
    days: list
    holds: list

    @classmethod
    async def read(cls, services, days, holds):
        return cls(
            [receipt async for receipt in services.receipts.every()],
            {run.key: run for _, run in await services.runs.latest(1000)},
            days,
            holds,
        )

    def totals(self, amounts):
        """Sums (receipt, amount) into each run with its ancestors, and into each key's day."""
        totals = Counter()
        for receipt, amount in amounts:
            totals[receipt.key, day_of(receipt)] += amount
            run_id = receipt.run_id
            while run_id:
                totals[key := run_key(receipt.key, run_id)] += amount
                run_id = self.runs[key].parent
        return totals


def audit(world, books):
    assert not world.errors, f"no exceptions: {world.errors[0]}"
    one_receipt_each(world, books)
    the_bill_is_within_every_cap(world, books)
    the_books_balance(books)
    twice = [order for order, times in world.shop.paid.items() if times > 1]
    assert not twice, f"side effects: {twice} paid twice"


def one_receipt_each(world, books):
    ids = Counter(receipt.id for receipt in books.receipts)
    attempts = Counter((receipt.call_id, receipt.attempt) for receipt in books.receipts if receipt.provider)
    for charge in world.provider.charges:
        assert attempts[charge.call_id, charge.attempt] == 1, f"one receipt: {charge} has none, or several"
    for receipt_id in [*ids, *world.shop.attempts]:
        assert ids[receipt_id] == 1, f"one receipt: {ids[receipt_id]} have the id {receipt_id}"
    assert len(set(world.shop.attempts)) == len(world.shop.attempts), "one receipt: two tool attempts share one"
    given = Counter((receipt.run_id, receipt.input_hash) for receipt in books.receipts if receipt.http_status == 200)
    assert not Counter(world.answered) - given, "one receipt: a call was answered without one"


def the_bill_is_within_every_cap(world, books):
    receipts = {(receipt.call_id, receipt.attempt): receipt for receipt in books.receipts if receipt.provider}
    charged = [(receipts[charge.call_id, charge.attempt], charge.nano) for charge in world.provider.charges]
    ran = set(world.shop.attempts)
    bill = books.totals([*charged, *[(receipt, receipt.cost) for receipt in books.receipts if receipt.id in ran]])
    for account, amount in bill.items():
        cap = books.runs[account].cap if account in books.runs else world.policy.key_budget.daily()
        assert amount <= cap, f"caps: {account} was billed {amount} of {cap}"
    for receipt, amount in charged:
        fits = receipt.cost >= amount if receipt.estimated else receipt.cost == amount
        assert fits, f"caps: {amount} was billed for {receipt}"


def the_books_balance(books):
    booked = books.totals((receipt, receipt.cost) for receipt in books.receipts)
    assert not books.holds, f"balance: {books.holds} still open"
    for key, run in books.runs.items():
        assert (run.spent, run.held, run.in_flight) == (booked[key], 0, 0), f"balance: {booked[key]} booked in {run}"
    for owner, number, spent, held in books.days:
        assert (spent, held) == (booked[owner, number], 0), f"balance: {owner}'s day has {spent} spent, {held} held"
