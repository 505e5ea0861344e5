"""Runs and receipts, as a person reads them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from textwrap import indent

import click

from rienda.cli.output import plural, print_table, printable, show_duration, show_time
from rienda.core.errors import Reason
from rienda.core.money import show_money
from rienda.core.receipt import Receipt
from rienda.core.run import Run
from rienda.services import Services
from rienda.store.contents import Content

key_option = click.option("--key", help="Whose run it is, if several keys have one of that name.")


async def find_run(services: Services, run_id: str, key: str | None) -> Run:
    found = [run for run in await services.runs.named(run_id) if key in (None, run.owner)]
    if len(found) > 1:
        owners = ", ".join(repr(run.owner) for run in found)
        raise click.ClickException(f"Several keys have a run named {run_id}. Choose with --key: {owners}.")
    if not found:
        raise click.ClickException(f"There is no run named {run_id} in {services.folder}. `rienda runs` lists them.")
    return found[0]


def state(run: Run, now: float) -> str:
    if run.stop:
        return f"stopped: {run.stop.reason}"
    return run.status(now) + (f" (would stop: {run.observed.reason})" if run.observed else "")


def spending(run: Run) -> str:
    cap = "" if run.cap is None else f" of {show_money(run.cap)}"
    calls = f"{plural(run.model_calls, 'model call')}, {plural(run.tool_calls, 'tool call')}"
    return f"{show_money(run.spent)}{cap}, {calls}"


def way_on(run: Run) -> str:
    if not run.stop:
        return ""
    more = " --add-cost DOLLARS" if run.stop.reason is Reason.COST else ""
    return f"Stopped ({run.stop.reason}): {run.stop.detail}.\nTo let it go on: rienda resume {run.id}{more}"


def _remarks(receipt: Receipt) -> str:
    details = receipt.details
    masked = sum(details.get("masked", {}).values())
    remarks = [
        receipt.attempt > 1 and not receipt.stop and f"attempt {receipt.attempt}",
        details.get("loop") and f"loop: {details['loop']}",
        receipt.stop and (f"closing answer: {receipt.stop}" if details.get("closing") else f"stop: {receipt.stop}"),
        not receipt.stop and receipt.error,
        details.get("tier", 1) > 1 and f"tier {details['tier']}",
        details.get("cache") == "hit" and "cache hit",
        masked and f"{masked} masked",
        receipt.estimated and "estimated",
        receipt.excess and f"{show_money(receipt.excess)} over its hold",
    ]
    return ", ".join(remark for remark in remarks if remark)


def _what(receipt: Receipt) -> str:
    return receipt.tool or receipt.model or receipt.kind


def print_receipts(receipts: Sequence[Receipt], with_run: bool) -> None:
    rows = [
        [
            show_time(receipt.at),
            *([receipt.run_id] if with_run else []),
            receipt.kind,
            _what(receipt),
            receipt.status,
            f"{receipt.input_tokens:,} → {receipt.output_tokens:,}" if receipt.input_tokens else "",
            show_duration(receipt.duration_ms),
            show_money(receipt.cost) if receipt.cost or receipt.kind == "model" else "",
            _remarks(receipt),
        ]
        for receipt in receipts
    ]
    headings = ["Time", *(["Run"] if with_run else []), "Kind", "Name", "Status", "Tokens>", "Took>", "Cost>", ""]
    print_table(headings, rows, "No receipts yet. `rienda demo` shows some, and `rienda serve` makes real ones.")


def print_totals(receipts: Sequence[Receipt], stderr: bool = False) -> None:
    """Which model or tool took the time and the money."""
    groups = defaultdict(list)
    for receipt in receipts:
        groups[receipt.kind, _what(receipt)].append(receipt)
    totals = [
        (sum(each.cost for each in group), sum(each.duration_ms for each in group), kind, name, group)
        for (kind, name), group in groups.items()
    ]
    rows = [
        (kind, name, len(group), sum(each.status != "ok" for each in group), show_duration(took), show_money(cost))
        for cost, took, kind, name, group in sorted(totals, reverse=True)
    ]
    print_table(
        ["Kind", "Name", "Attempts>", "Not ok>", "Took>", "Cost>"], rows, "There are no receipts of it here.", stderr
    )


def print_contents(receipts: Sequence[Receipt], contents: Mapping[str, Content], characters: int | None) -> None:
    """What `record: content` kept of each step."""
    for receipt in receipts:
        if content := contents.get(receipt.id):
            click.secho(printable(f"\n{show_time(receipt.at)} {receipt.kind} {_what(receipt)}"), bold=True)
            for label, text in content.parts():
                shown = text if len(text) <= (characters or len(text)) else f"{text[:characters]}… (--full shows all)"
                click.echo(indent(printable(f"{label}: {shown}"), "  "))


def tell(tree: Sequence[Run], receipts: Sequence[Receipt], now: float, limit: int) -> None:
    run, *agents = tree
    owner = f", key {run.owner}" if run.owner else ""
    parent = f", a sub-agent of {run.parent}" if run.parent else ""
    click.secho(printable(f"Run {run.id}{owner}{parent}: {state(run, now)}"), bold=True)
    click.echo(f"{spending(run)}, over {show_duration((run.updated - run.started) * 1000)}\n")
    if len(receipts) > limit:
        click.echo(f"The last {limit:,} of {len(receipts):,} attempts (--limit shows more):")
    if receipts:
        print_receipts(receipts[-limit:], with_run=bool(agents))
        click.echo()
    print_totals(receipts)
    if agents:
        click.echo()
        print_table(
            ["Sub-agent", "Of", "Status", "Spent"],
            [(each.id, each.parent, state(each, now), spending(each)) for each in agents],
        )
    if run.stop:
        click.echo(printable(f"\n{way_on(run)}"))
