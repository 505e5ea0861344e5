"""What an admin's buttons do. Each ends by going back to a page, so that a reload repeats nothing."""

from rienda.core.errors import Refusal, bad_request
from rienda.core.money import nano
from rienda.dashboard.render import run_link
from rienda.dashboard.visit import Visit, link
from rienda.store.approvals import Approvals
from rienda.store.passes import Passes
from rienda.store.tickets import Tickets
from rienda.store.unknowns import Unknowns
from rienda.telemetry.breakeven import Assumption

NOTICES = {
    "stop": "The run is stopped.",
    "resume": "The run may go on.",
    "stop-all": "Every run is stopped.",
    "resume-all": "Runs may go on.",
    "approve": "Approved. The call goes ahead.",
    "deny": "Denied. The call will not be made.",
    "happened": "Noted that it happened. It will not be run again.",
    "did-not": "Noted that it did not happen. The agent may try again.",
    "close": "The ticket is closed.",
}

_ADDED_COST = Assumption("Dollars to add", 0, 1e9)


async def act(visit: Visit, action: str) -> None:
    services, form = visit.services, await visit.form()
    target, back = form.get("id", ""), link("/dashboard/inbox", done=action)
    match action:
        case "stop" | "resume":
            run = await visit.run(form)
            await (services.runs.stop(run) if action == "stop" else services.runs.resume(run, _added_cost(form)))
            back = run_link(run.id, run.owner, done=action)
        case "stop-all" | "resume-all":
            await (services.runs.stop_all() if action == "stop-all" else services.runs.resume_all())
            back = link("/dashboard/runs", done=action)
        case "approve" | "deny":
            await services.shared(Approvals).decide(target, action == "approve", visit.key)
        case "happened" | "did-not":
            await services.shared(Unknowns).resolve(target, action == "happened", visit.key)
        case "close":
            if not (target.isdecimal() and await Tickets(services.database).close(int(target[:20]), services.now())):
                raise Refusal(404, "ticket_not_found", "No such ticket is open.")
        case "sign-out":
            await services.store(Passes).use_up("session", visit.session, services.now())
            return await visit.redirect("/", session="")
        case _:
            raise Refusal(404, "unknown_route", "There is no such action.")
    await visit.redirect(back)


def _added_cost(form: dict[str, str]) -> int:
    try:
        return nano(_ADDED_COST.read(form.get("add_cost", "0")))
    except ValueError as error:
        raise bad_request(f"The run was not resumed: {error}") from None
