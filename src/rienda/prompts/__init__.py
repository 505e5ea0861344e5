"""Versioned prompt files."""

from rienda.core.call import Guard
from rienda.core.errors import SetupError
from rienda.policy import Policy
from rienda.prompts.serving import Serving
from rienda.services import Services


def guard(services: Services) -> Guard | None:
    return Serving(services)


def check(policy: Policy) -> list[str]:
    if not policy.path(policy.prompts_dir).is_dir():
        if policy.prompts_dir != Policy().prompts_dir:
            policy.fail(("prompts_dir",), f"names {policy.path(policy.prompts_dir)}, which is not a folder.")
        return []
    from rienda.prompts.changes import problems
    from rienda.prompts.library import Library

    library = Library.of(policy)
    if found := problems(library, policy):
        raise SetupError("\n".join(found))
    return [f"Prompts: {len(library.all())} in {policy.prompts_dir}."]
