"""The top level of rienda.yaml, and the rules that span its sections."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

from rienda.core.errors import SetupError
from rienda.policy.alerts import Alerts
from rienda.policy.budgets import KeyBudget, TaskBudget
from rienda.policy.cache import Cache
from rienda.policy.context import Context
from rienda.policy.evals import Evals
from rienda.policy.knowledge import Embedder, Knowledge
from rienda.policy.loops import Loops
from rienda.policy.models import BUILT_IN, Model, Provider
from rienda.policy.outage import Outage
from rienda.policy.pii import Pii
from rienda.policy.section import BadSetting, Place, Positive, Section, nearest
from rienda.policy.stores import Stores
from rienda.policy.telemetry import Telemetry
from rienda.policy.tools import Approvals, McpServer, Tool

if TYPE_CHECKING:
    from rienda.policy.reader import Reader

UNLISTED = Model()


class Settings(Section, frozen=True, kw_only=True):
    data_dir: str = ".rienda"
    mode: Literal["enforce", "observe"] = "enforce"
    auth: Literal["keys", "optional"] | None = None
    record: Literal["figures", "content"] = "figures"
    retention_days: Positive = 90
    providers: dict[str, Provider] = {}
    models: dict[str, Model] = {}
    task_budget: TaskBudget = TaskBudget()
    key_budget: KeyBudget = KeyBudget()
    loops: Loops = Loops()
    tools: dict[str, Tool] = {}
    approvals: Approvals = Approvals()
    mcp_servers: dict[str, McpServer] = {}
    pii: Pii = Pii()
    context: Context = Context()
    outage: Outage = Outage()
    alerts: Alerts = Alerts()
    cache: Cache = Cache()
    embedder: Embedder = Embedder()
    knowledge: Knowledge = Knowledge()
    prompts_dir: str = "prompts"
    evals: Evals = Evals()
    telemetry: Telemetry = Telemetry()
    stores: Stores = Stores()

    def __post_init__(self) -> None:
        providers = BUILT_IN | self.providers
        for name, model in self.models.items():
            if model.provider and model.provider not in providers:
                raise BadSetting(
                    ("models", name, "provider"), f"names no provider. {nearest(model.provider, providers)}"
                )
            if model.price and model.price.output is None and "embed" not in (model.name or name).lower():
                raise BadSetting(("models", name, "price"), "needs `output`. For an embedding model, set it to 0.")
            if not model.route and not self.provider_of(name):
                raise BadSetting(("models", name), f"needs a `provider`: one of {', '.join(self.providers)}.")
        for name, model in self.models.items():
            for setting, other in model.others():
                self._check_other(name, setting, other)

    def _check_other(self, name: str, setting: str, other: str) -> None:
        place = ("models", name, setting)
        if other not in self.models:
            raise BadSetting(place, f"names `{other}`, which is not under `models`. {nearest(other, self.models)}")
        if other == name and setting == "fallback":
            raise BadSetting(place, "names the model itself. `outage.max_attempts` sets its retries.")
        if self.models[other].route:
            raise BadSetting(place, f"names `{other}`, which is a route. Name a model that a provider serves.")
        if not self.protocols_of(name) & self.protocols_of(other):
            raise BadSetting(place, f"names `{other}`, whose provider shares no protocol with that of `{name}`.")

    def provider_of(self, model: str, protocol: str = "") -> str | None:
        """The provider that serves a model; for a route, its strong model's. None if the settings don't say."""
        listed = self.models.get(model, UNLISTED)
        if listed.route:
            listed = self.models.get(model := listed.route.strong, UNLISTED)
        if listed.provider:
            return listed.provider
        if len(self.providers) == 1:
            return next(iter(self.providers))
        maker = "anthropic" if protocol == "messages" or (listed.name or model).startswith("claude") else "openai"
        # Whoever lists providers has chosen where data may go, so a built-in one is never assumed.
        return maker if not self.providers or maker in self.providers else None

    def protocols_of(self, model: str) -> set[str]:
        provider = (BUILT_IN | self.providers).get(self.provider_of(model) or "")
        return set(provider.protocols) if provider else set()


class Policy(Settings, frozen=True, kw_only=True):
    """The settings, and where they came from."""

    source: "Reader[Settings] | None" = None

    @property
    def file(self) -> Path | None:
        return self.source.path.absolute() if self.source else None

    @property
    def data_path(self) -> Path:
        return self.path(self.data_dir)

    def path(self, name: str) -> Path:
        """A path in the settings is relative to their file."""
        return (self.file.parent if self.file else Path.cwd()) / os.path.expanduser(name)

    def fail(self, place: Place, problem: str) -> NoReturn:
        """Refuse a setting, at its line. `problem` continues a sentence that begins with the setting's name."""
        if self.source:
            self.source.fail(place, problem)
        raise SetupError(f"`{'.'.join(map(str, place))}` {problem}")
