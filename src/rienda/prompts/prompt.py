"""One prompt file: its format, and how it is rendered."""

import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from jinja2 import UndefinedError
from msgspec import Meta

from rienda.core.errors import Refusal
from rienda.policy.reader import Reader
from rienda.policy.section import Positive, Section, nearest
from rienda.prompts.template import Template

_VERSION = re.compile(r"^[vV]?([0-9]{1,18}(?:\.[0-9]{1,18}){0,5})(?:-([0-9A-Za-z.-]{1,40}))?$")

Name = Annotated[str, Meta(pattern=r"^(?!pmpt_)\w[\w ./-]{0,99}$", description="up to 100 letters, digits and . / - _")]
Version = Annotated[str, Meta(pattern=_VERSION.pattern, description="a version such as 3, 1.2.0 or 2.0.0-rc.1")]
Content = Annotated[str, Meta(description="text. Put quotes round a value that begins with `{{`")]
VersionKey = tuple[Any, ...]


class FileMessage(Section, frozen=True):
    role: Literal["system", "developer", "user", "assistant"]
    content: Content

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")


class PromptFile(Section, frozen=True, kw_only=True):
    name: Name
    version: Version
    messages: list[FileMessage]
    model: str | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    max_tokens: Positive | None = None
    defaults: dict[str, Any] = {}
    trusted: list[str] | str = []
    draft: bool = False
    description: str | None = None
    metadata: dict[str, Any] = {}


def version_key(version: str) -> VersionKey | None:
    """Orders as semantic versions do. 1.2 and v1.2.0 are the same. None if it is no version."""
    if not (parts := _VERSION.match(version.strip())):
        return None
    numbers = [int(number) for number in parts[1].split(".")]
    label = [
        (0, int(word), "") if word.isdigit() else (1, 0, word) for word in re.findall(r"\d+|[A-Za-z]+", parts[2] or "")
    ]
    return (*numbers, *[0] * (6 - len(numbers)), not parts[2], *label)


class Prompt:
    def __init__(self, path: Path, source: bytes) -> None:
        """Raises a SetupError that has the file and the line."""
        reader = Reader(path, PromptFile, source)
        self.path, self.source = path, source
        self.file = file = reader.value
        self.name, self.version, self.order = file.name, file.version, version_key(file.version) or ()
        self.label = f"{file.name}@{file.version}"
        self.trusted = frozenset(re.findall(r"\w+", file.trusted) if isinstance(file.trusted, str) else file.trusted)
        self.settings = {
            "model": file.model,
            "temperature": file.temperature,
            "max_tokens": file.max_tokens,
            "defaults": file.defaults,
            "trusted": sorted(self.trusted),
        }
        self.hash = sha256(msgspec.json.encode([self.settings, file.messages], order="sorted")).hexdigest()[:16]

        if not file.messages:
            reader.fail(("messages",), "is empty.")
        self._messages: list[tuple[str, Template]] = []
        self._sealed: set[str] = set()  # in a system message, so only the file may set them
        for index, message in enumerate(file.messages):
            try:
                template = Template(message.content)
            except ValueError as error:
                reader.fail(("messages", index, "content"), str(error))
            self._messages.append(("system" if message.is_system else message.role, template))
            if message.is_system:
                self._sealed |= template.variables - self.trusted
            if exposed := sorted(self._sealed - file.defaults.keys()):
                reader.fail(
                    ("messages", index, "content"),
                    f"puts the variable `{exposed[0]}` in a system message. Move it to a user message or, if no end "
                    f"user can choose its value, add `trusted: [{exposed[0]}]`.",
                )
        self.variables = frozenset[str]().union(*[template.variables for _, template in self._messages])
        for unused in sorted(self.trusted - self.variables):
            reader.fail(("trusted",), f"names `{unused}`, which no message uses. {nearest(unused, self.variables)}")

    def render(self, variables: Mapping[str, Any]) -> list[tuple[str, str]]:
        """(role, text) of each message. Raises a 400 that names what is wrong."""
        values = dict(variables)
        for name, default in self.file.defaults.items():
            if values.get(name) is None:
                values[name] = default
            elif name in self._sealed:
                raise self._refusal(f"uses `{name}` in a system message, and doesn't declare it `trusted`")
        try:
            return [(role, template.render(values)) for role, template in self._messages]
        except UndefinedError as error:
            absent = ", ".join(f"`{name}`" for name in sorted(self.variables) if values.get(name) is None)
            not_given = f". No value was given for {absent}" if absent else ""
            raise self._refusal(f"is missing a variable: {error}{not_given}") from None
        except Exception as error:  # a filter or an operator may raise anything, for a value of the wrong type
            raise self._refusal(f"can't be rendered with these variables: {error}") from None

    def _refusal(self, problem: str) -> Refusal:
        return Refusal(400, "prompt_variables", f"Prompt {self.label} {problem}.")
