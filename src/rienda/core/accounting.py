"""The rules of hold and settle, as pure functions over the books. A store runs each inside one transaction."""

from collections.abc import Sequence
from math import ceil
from operator import attrgetter
from typing import Protocol

from rienda.core import limits
from rienda.core.errors import Reason, Stop, bad_request
from rienda.core.hashing import new_id
from rienda.core.ledger import Busy, Claim, Grant, Settled, Settlement
from rienda.core.money import Nano
from rienda.core.receipt import Receipt
from rienda.core.run import Day, Proposal, Run, RunRef, run_key

FAIR_SHARE_TOKENS = 4096
MAX_OPEN_PROPOSALS = 256
STOPPED_ALL = Stop(Reason.OPERATOR, "an operator stopped every run")

_room, _free = attrgetter("room"), attrgetter("free")


class Books(Protocol):
    """The accounts as one transaction sees them. The store writes back whatever it handed out."""

    signal: int
    all_stopped_at: float | None

    def run(self, key: str) -> Run | None: ...
    def add(self, run: Run) -> Run: ...
    def day(self, owner: str, number: int) -> Day: ...


def open_chain(books: Books, ref: RunRef, now: float) -> list[Run]:
    """The run and its ancestors, nearest first, created and linked where they are new."""
    run = child = _open(books, ref, ref.id, ref.named, now)
    if ref.limits:
        run.own_limits = ref.limits
    for parent_id in ref.parents:
        parent = _open(books, ref, parent_id, True, now)
        if not child.parent:
            _adopt(_ancestry(books, parent), child)
        child = parent
    chain = _ancestry(books, run)
    for member in chain:
        member.limits = member.own_limits.over(ref.defaults) if member.own_limits else ref.defaults
    return chain


def _open(books: Books, ref: RunRef, run_id: str, named: bool, now: float) -> Run:
    return books.run(run_key(ref.owner, run_id)) or books.add(
        Run(ref.owner, run_id, now, now, ref.defaults, named, department=ref.department, user=ref.user)
    )


def _ancestry(books: Books, run: Run) -> list[Run]:
    chain = [run]
    while chain[-1].parent and (parent := books.run(run_key(run.owner, chain[-1].parent))):
        chain.append(parent)
    return chain


def _adopt(ancestors: list[Run], child: Run) -> None:
    if any(ancestor is child for ancestor in ancestors):
        raise bad_request(f"Run {child.id} can't be a sub-agent of {ancestors[0].id}: it would be its own ancestor.")
    child.parent = ancestors[0].id
    for ancestor in ancestors:
        for figure in ("spent", "held", "in_flight", "model_calls", "steps", "tool_calls"):
            setattr(ancestor, figure, getattr(ancestor, figure) + getattr(child, figure))


def halted(all_stopped_at: float | None, chain: Sequence[Run]) -> Stop | None:
    for run in chain:
        if run.stop and run.stop.reason is Reason.OPERATOR:
            return run.stop
    if all_stopped_at is not None and all(run.resumed_at < all_stopped_at for run in chain):
        return STOPPED_ALL
    return None


def day_of(receipt: Receipt) -> int:
    return int(receipt.at // 86_400)


def hold(books: Books, claim: Claim, now: float) -> Grant | Busy | Stop:
    chain = open_chain(books, claim.ref, now)
    run, day = chain[0], books.day(claim.ref.owner, day_of(claim.receipt))
    _begin_turn(run, claim, now)
    if claim.uses_tools:
        for member in chain:
            member.uses_tools = True
    proposal, uncounted = _proposal_for(chain, claim.receipt) if claim.counted else (None, [])

    if claim.exiting:
        if not _may_close(run, claim, claim.exiting):
            return claim.exiting
        # An operator who has stopped the run wants nothing more spent or sent.
        stop = (halted(books.all_stopped_at, chain) or limits.out_of_time(chain, True, now)) if claim.want else None
    elif stop := halted(books.all_stopped_at, chain):
        return stop
    else:
        stop = _standing_stop(run) or _limit_reached(chain, claim, uncounted, now)
    verdict = stop or _share_out(chain, day, claim)

    if claim.ref.observe and not claim.exiting:
        if isinstance(verdict, Stop):
            run.observed = run.observed or verdict
        verdict = Grant(_price(claim, claim.want), claim.want, [], 0)
    elif isinstance(verdict, Grant):
        verdict.deadline = limits.deadline(chain, bool(claim.exiting))
        verdict.tool_calls_left = limits.tool_calls_left(chain)
    else:
        return verdict
    verdict.chain, verdict.signal = [member.key for member in chain], books.signal
    _book(chain, day, claim, verdict, proposal, now)
    for member in uncounted:
        member.tool_calls += 1
    return verdict


def _begin_turn(run: Run, claim: Claim, now: float) -> None:
    if claim.persons_turn and claim.persons_turn != run.last_turn:
        run.last_turn = claim.persons_turn
        if not run.named:
            run.restart_counts(now)
            run.extra_cost = max(run.extra_cost, run.spent)
        reason = run.stop and run.stop.reason
        if reason in (Reason.LOOP, Reason.DENIED) or (not run.named and reason is not Reason.OPERATOR):
            run.lift()
    elif claim.waited_for_reply and not run.named and not run.in_flight:
        run.extra_seconds += now - run.updated
        run.updated = now


def _proposal_for(chain: list[Run], receipt: Receipt) -> tuple[Proposal | None, list[Run]]:
    """The proposed call that this attempt carries out, and the runs that have yet to count it as a tool call.

    A framework may fill in defaults, so the name is enough. Under `rienda run`, the proposal is an ancestor's.
    """
    if receipt.kind == "model":
        return None, []
    counting = chain if receipt.kind == "tool" else []
    for depth, run in enumerate(chain):
        if waiting := [each for each in run.proposals if each.awaits(receipt.tool)]:
            same_id = [each for each in waiting if each.id == receipt.tool_call_id]
            same_input = [each for each in waiting if each.input_hash == receipt.input_hash]
            return (same_id or same_input or waiting)[0], counting[:depth]
    return None, counting


def _may_close(run: Run, claim: Claim, stop: Stop) -> bool:
    if run.closed_by:
        return run.closed_by == claim.receipt.call_id
    return run.has_called or stop.reason is Reason.DENIED


def _standing_stop(run: Run) -> Stop | None:
    """A spent limit is judged afresh on each call, until the agent has had its closing answer."""
    if run.stop and (run.closed_by or run.stop.reason in (Reason.LOOP, Reason.DENIED)):
        return run.stop
    return None


def _limit_reached(chain: list[Run], claim: Claim, uncounted: list[Run], now: float) -> Stop | None:
    stop = limits.too_deep(chain) or limits.out_of_time(chain, False, now)
    if stop or not claim.counted:
        return stop
    if claim.receipt.kind == "tool":
        return limits.out_of_tool_calls(uncounted)
    return limits.out_of_steps(chain) if claim.step else None


def _price(claim: Claim, tokens: int) -> Nano:
    return claim.fixed + ceil(tokens * claim.per_token)


def _share_out(chain: list[Run], day: Day, claim: Claim) -> Grant | Busy | Stop:
    tokens, last_money, price = claim.want, None, _price(claim, claim.want)
    purses = limits.purses(chain, day, claim.ref.daily_cost, bool(claim.exiting))
    if not purses or not price or (price <= min(map(_free, purses)) and not claim.waiting):
        return Grant(price, tokens, [], 0)

    poorest = min(purses, key=_room)
    if price > poorest.room:
        if _price(claim, claim.least) > poorest.room:
            return poorest.spent_stop(_price(claim, claim.least))
        last_money = poorest.spent_stop(price)
        tokens = int((poorest.room - claim.fixed) / claim.per_token)

    busiest = min(purses, key=_free)
    if claim.open_ended and claim.waiting and claim.per_token:
        share = max(FAIR_SHARE_TOKENS, claim.least, int((busiest.free / claim.waiting - claim.fixed) / claim.per_token))
        if share < tokens:
            tokens, last_money = share, None
    amount = min(_price(claim, tokens), poorest.room)
    return Grant(amount, tokens, [], 0, last_money) if amount <= busiest.free else Busy(busiest.name)


def _book(chain: list[Run], day: Day, claim: Claim, grant: Grant, proposal: Proposal | None, now: float) -> None:
    run, receipt = chain[0], claim.receipt
    if claim.exiting:
        _record_stop(run, claim.exiting)
        run.closed_by = receipt.call_id
    else:
        run.stop = None
    if proposal:
        proposal.claimed, grant.tool_call_id = True, proposal.id
        receipt.tool_call_id = proposal.id
    if grant.deadline is not None:
        receipt.deadline_remaining_ms = max(round((grant.deadline - now) * 1000), 0)
    day.held += grant.amount
    for member in chain:
        member.held += grant.amount
        member.in_flight += 1
        member.updated = now
        if claim.counted:
            member.model_calls += receipt.kind == "model"
            member.steps += claim.step


def _record_stop(run: Run, stop: Stop) -> None:
    standing = run.stop and (run.closed_by or run.stop.reason is Reason.OPERATOR)
    if not standing and not stop.daily:
        run.stop = stop


def settle(books: Books, settlement: Settlement, held: Nano, now: float) -> Settled:
    ref, receipt = settlement.ref, settlement.receipt
    chain = open_chain(books, ref, now)
    run, day = chain[0], books.day(ref.owner, day_of(receipt))
    settled = Settled(run, day, [*_seen_tools(run, settlement), receipt], len(settlement.proposals))
    receipt.excess = max(receipt.cost - held, 0)
    if not settlement.held and receipt.attempt == 1 and (refused := _proposal_for(chain, receipt)[0]):
        refused.claimed, receipt.tool_call_id = True, refused.id  # this is its receipt, whatever the agent reports

    if settlement.proposals:
        left = limits.tool_calls_left(chain)
        if left is not None and ref.observe:
            run.observed = run.observed or limits.out_of_tool_calls(chain)
        elif left is not None:
            settled.allowed_calls, settled.stop = min(settled.allowed_calls, left), limits.out_of_tool_calls(chain)
        run.proposals = [*run.proposals, *settlement.proposals[: settled.allowed_calls]][-MAX_OPEN_PROPOSALS:]

    if stop := settlement.stop or settled.stop:
        receipt.stop = stop.reason
        if ref.observe and stop.reason not in (Reason.OPERATOR, Reason.DENIED):
            run.observed = run.observed or stop
        else:
            _record_stop(run, stop)
    # A run whose only call has just been stopped has done nothing that a closing answer could sum up.
    run.has_called |= settlement.held and not (settlement.stop or settled.stop)
    run.observed = run.observed or settlement.observed
    day.held -= held
    day.spent += receipt.cost
    for member in chain:
        member.held -= held
        member.in_flight -= settlement.held
        member.spent += receipt.cost
        member.tool_calls += settled.allowed_calls
        member.updated = now
    return settled


def orphaned(ref: RunRef, receipt: Receipt, held: Nano) -> Settlement:
    """What a dead process had in flight is booked at its worst case, since nobody knows what the provider billed."""
    receipt.cost, receipt.estimated, receipt.error = held, True, "process_died"
    return Settlement(ref, receipt)


def _seen_tools(run: Run, settlement: Settlement) -> list[Receipt]:
    """Receipts for the tools that the agent ran by itself, written from the results that came back."""
    if not run.proposals or not settlement.results:
        return []
    failed, ref = dict(settlement.results), settlement.ref
    answered = [proposal for proposal in run.proposals if proposal.id in failed]
    run.proposals = [proposal for proposal in run.proposals if proposal.id not in failed]
    return [
        Receipt(
            new_id("rcpt"),
            proposal.at,
            run.id,
            "tool",
            "error" if failed[proposal.id] else "ok",
            call_id=proposal.id,
            key=ref.owner,
            department=ref.department,
            user=ref.user,
            tool=proposal.tool,
            tool_call_id=proposal.id,
            input_hash=proposal.input_hash,
            duration_ms=round(max(settlement.receipt.at - proposal.at, 0) * 1000, 1),
            deadline_remaining_ms=settlement.receipt.deadline_remaining_ms,
        )
        for proposal in answered
        if not proposal.claimed
    ]
