"""Reads a YAML or JSON file into typed sections, and says on which line a fault is."""

import re
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Generic, NoReturn, TypeVar

import msgspec
import yaml
from msgspec import inspect

from rienda.core.errors import SetupError
from rienda.policy import spelling, syntax
from rienda.policy.section import BadSetting, Place, fuller, nearest

T = TypeVar("T")

MAX_FILE_MB = 16
MAX_VALUES = 1_000_000  # aliases can make a small file huge
MAX_DEPTH = 64

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)
_MAPPINGS, _LISTS = (inspect.StructType, inspect.DictType), (inspect.ListType, inspect.VarTupleType)
# Anything else stays text, where YAML 1.1 would read `no` as false, `0123` as 83 and `12:30` as 750.
_AS_IN_JSON = re.compile(r"(?i)true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?").fullmatch
_CURLY_QUOTED = re.compile("“[^“”]*”|‘[^‘’]*’").fullmatch
_ONE_WORD = re.compile(r"[^\s,;]+").fullmatch
_WANTED = {
    inspect.StructType: "a mapping of settings",
    inspect.DictType: "a mapping",
    inspect.ListType: "a list",
    inspect.VarTupleType: "a list",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false",
    inspect.StrType: "text",
}


def _bare(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind


def describe(kind: inspect.Type, bounds: bool = True) -> str:
    if isinstance(kind, inspect.Metadata):
        return str((kind.extra_json_schema or {}).get("description") or describe(kind.type, bounds))
    if isinstance(kind, inspect.LiteralType):
        return " or ".join(f"`{value}`" for value in kind.values)
    if bounds and isinstance(kind, inspect.IntType | inspect.FloatType) and kind.ge is not None:
        return f"{_WANTED[type(kind)]} from {kind.ge:,}" + (f" to {kind.le:,}" if kind.le is not None else "")
    return _WANTED.get(type(kind), "empty")


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_FILE_MB * 2**20 + 1)
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}.") from None
    if len(source) > MAX_FILE_MB * 2**20:
        raise SetupError(f"{path} is over {MAX_FILE_MB} MB.")
    return source


def _homes(kind: inspect.Type, name: str, above: str = "") -> list[str]:
    """The sections below `kind` that have a setting of this name."""
    if isinstance(kind, inspect.DictType):
        return _homes(kind.value_type, name, f"{above}NAME.")
    if not isinstance(kind, inspect.StructType):
        return []
    own = [f"`{above[:-1]}`" for field in kind.fields if field.encode_name == name and above]
    return own + [home for field in kind.fields for home in _homes(field.type, name, f"{above}{field.encode_name}.")]


def _example(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.StructType):
        return f", such as {{{kind.fields[0].encode_name}: …}}"
    return ", such as [one, another]" if isinstance(kind, _LISTS) else ""


class Reader(Generic[T]):
    """`value` is the file's contents. `fail` reports a fault that is found later, at its line."""

    def __init__(self, path: Path, kind: type[T], source: bytes | None = None) -> None:
        """`source` is the file's bytes, if they have been read already."""
        self.path = path
        self._lines: dict[Place, int] = {}
        self._values = 0
        self._yaml = yaml.constructor.SafeConstructor()
        self._kind, self._source = _type_info(kind), _contents(path) if source is None else source
        self.value: T = self._read(syntax.parse(path, self._source), self._kind, ())

    def states(self, place: Place) -> bool:
        """Whether the file has this setting, as against leaving it to its default."""
        return place in self._lines

    def line(self, place: Place) -> int:
        return next((self._lines[place[:end]] for end in range(len(place), 0, -1) if place[:end] in self._lines), 1)

    def fail(self, place: Place, problem: str) -> NoReturn:
        name = f"`{'.'.join(map(str, place))}`" if place else "the file"
        raise SetupError(f"{self.path}, line {self.line(place)}: {name} {problem}")

    def _read(self, node: yaml.Node, kind: inspect.Type, place: Place) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or len(place) > MAX_DEPTH:
            self.fail(place[:3], "is too large or too deep, once its aliases are followed.")
        self._undo_pasting(node, place)
        choices = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
        if node.tag.endswith(":null"):
            if not node.value and isinstance(_bare(choices[0]), inspect.IntType | inspect.FloatType):
                self.fail(place, "is empty. Give a number, or leave the line out.")  # or a slip would lift a limit
            if any(isinstance(choice, inspect.NoneType | inspect.AnyType) for choice in choices):
                return None
            if isinstance(_bare(choices[0]), _MAPPINGS + _LISTS):  # a heading whose lines are all commented out
                node = (yaml.MappingNode if isinstance(_bare(choices[0]), _MAPPINGS) else yaml.SequenceNode)("", [])
        # Text comes last, since any scalar can be read as text.
        for choice in sorted(map(_bare, choices), key=lambda each: isinstance(each, inspect.StrType)):
            anything = isinstance(choice, inspect.AnyType)
            if isinstance(node, yaml.MappingNode) and (anything or isinstance(choice, _MAPPINGS)):
                return self._mapping(node, choice, place)
            if isinstance(node, yaml.SequenceNode) and (anything or isinstance(choice, _LISTS)):
                return self._list(node, choice, place)
            if isinstance(node, yaml.ScalarNode) and (value := self._scalar(node, choice, place)) is not None:
                return value
        if isinstance(choices[0], _LISTS) and isinstance(node, yaml.ScalarNode) and _ONE_WORD(node.value):
            return self._list(yaml.SequenceNode("", [node]), choices[0], place)  # `fallback: small`
        wanted = [describe(each) + _example(each) for each in choices if not isinstance(each, inspect.NoneType)]
        self.fail(place, f"must be {' or '.join(wanted)}.{syntax.slip(self._source)}")

    def _undo_pasting(self, node: yaml.Node, place: Place) -> None:
        """YAML keeps no-break spaces and curly quotes round a value, so a pattern or a tool's name would not match."""
        if not isinstance(node, yaml.ScalarNode) or node.style:
            return
        node.value = node.value.strip()
        if _CURLY_QUOTED(node.value):
            self.fail(place, "is in curly quotes. Make them straight or, to keep them, put straight ones round them.")

    def _list(self, node: yaml.SequenceNode, kind: inspect.Type, place: Place) -> Any:
        items = []
        for index, item in enumerate(node.value):
            self._lines[*place, index] = item.start_mark.line + 1
            items.append(self._read(item, getattr(kind, "item_type", kind), (*place, index)))
        return tuple(items) if isinstance(kind, inspect.VarTupleType) else items

    def _entries(self, node: yaml.MappingNode, place: Place) -> dict[str, yaml.Node]:
        entries: dict[str, yaml.Node] = {}
        inherited: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self.fail(place, "has a key that is not text. Put quotes round a value that begins with `{`.")
            self._lines[*place, key.value] = self._lines[*place, key.value.strip()] = key.start_mark.line + 1
            self._undo_pasting(key, (*place, key.value))
            if key.value in entries:
                self.fail((*place, key.value), "is set twice.")
            if key.tag.endswith(":merge"):
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._values += 1000
                    if not isinstance(base, yaml.MappingNode) or base is node or self._values > MAX_VALUES // 2:
                        self.fail(place, "merges something that is not a plain mapping, or merges too often.")
                    inherited = self._entries(base, place) | inherited
            else:
                entries[key.value] = value
        return inherited | entries

    def _mapping(self, node: yaml.MappingNode, kind: inspect.Type, place: Place) -> Any:
        entries = self._entries(node, place)
        if not isinstance(kind, inspect.StructType):
            inner = getattr(kind, "value_type", kind)
            return {name: self._read(value, inner, (*place, name)) for name, value in entries.items()}
        fields = {field.encode_name: field for field in kind.fields}
        for name in entries:
            if name not in fields:
                self.fail((*place, name), f"is not a setting.{syntax.slip(self._source) or self._advice(name, fields)}")
        for name, field in fields.items():
            if field.required and name not in entries:
                self.fail(place, f"needs `{name}`.")
        values = {
            fields[name].name: self._read(each, fields[name].type, (*place, name)) for name, each in entries.items()
        }
        try:
            return kind.cls(**values)
        except BadSetting as error:
            self.fail((*place, *error.place), error.problem)
        except ValueError as error:
            self.fail(place, str(error))

    def _advice(self, name: str, names: Collection[str]) -> str:
        """On a key that isn't one of `names`."""
        if ":" in name:
            return " Put a space after the colon."
        if name.isdigit():
            return " Between braces a comma ends a value, so write numbers as 0.5 and 60000."
        if not (homes := " or ".join(_homes(self._kind, name))):
            return f" {nearest(name, names)}"
        # Another section may have this very name for another purpose: `max_cost` is only an evaluation's.
        if fuller(name, names) or f"{name}s" in names:
            return f" {nearest(name, names)} `{name}` itself belongs under {homes}."
        return f" It belongs under {homes}."

    def _scalar(self, node: yaml.ScalarNode, kind: inspect.Type, place: Place) -> Any:
        """None if it doesn't fit. Where text is wanted, `off` and `1.20` are taken as they were typed."""
        text = node.value
        try:
            if isinstance(kind, inspect.AnyType):
                return self._yaml.construct_object(node) if _AS_IN_JSON(text) else text
            if isinstance(kind, inspect.BoolType):
                return self._yaml.bool_values.get(text.lower(), spelling.yes_or_no(text))
            if isinstance(kind, inspect.LiteralType):
                return next((value for value in kind.values if value == spelling.plain(text)), None)
            if isinstance(kind, inspect.StrType) and not node.tag.endswith(":null"):
                return msgspec.convert(text, _constrained(str, pattern=kind.pattern, min_length=kind.min_length))
            if isinstance(kind, inspect.IntType | inspect.FloatType):
                whole = isinstance(kind, inspect.IntType)
                bounds = _constrained(int if whole else float, ge=kind.ge, gt=kind.gt, le=kind.le, lt=kind.lt)
                return msgspec.convert(self._number(text, whole, place), bounds, strict=False)
        except (msgspec.ValidationError, ValueError):
            pass
        return None

    def _number(self, text: str, whole: bool, place: Place) -> float | None:
        try:
            return spelling.number(text, point_is_decimal=not whole)  # nobody writes 60.000 for 60 ms
        except ValueError as error:
            self.fail(place, str(error))


def _constrained(base: type, **bounds: Any) -> Any:
    return Annotated[base, msgspec.Meta(**bounds)]
