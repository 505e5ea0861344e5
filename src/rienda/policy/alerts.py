"""`alerts`."""

import os

from rienda.core.errors import SetupError
from rienda.policy.section import BadSetting, Section, Url


class Alerts(Section, frozen=True):
    webhook: Url | None = None
    webhook_env: str | None = None  # a webhook's URL is its password, so it may be kept out of the file

    def __post_init__(self) -> None:
        if self.webhook and self.webhook_env:
            raise BadSetting(("webhook_env",), "and `webhook` are both set. Keep one.")

    def url(self) -> str | None:
        if not self.webhook_env:
            return self.webhook
        url = os.environ.get(self.webhook_env, "").strip()
        if not url.startswith(("http://", "https://")):
            raise SetupError(f"`alerts.webhook_env` names {self.webhook_env}, which holds no http(s) URL.")
        return url
