"""What the loop guard reads in a text.

The patterns need look-around, and so `re`, which is slow. Each therefore has a clue, that all its matches hold, and one
pass of RE2 tells which clues a text has.
"""

import re

import msgspec

from rienda.core.patterns import finder

EDGE_BYTES = 8192  # of a longer result, only the two ends are searched for what changes by itself
OPENING_CHARS = 160
DONE_CHARS = 80
COURTESY_CHARS = 400
SHAPE_KEYS = 12

_CLOCK_CLUE = r"\d:\d\d|\b1[6-9]\d{8}|0x[0-9a-f]{8}|\d\.* ?(?:[mnuµ]?s\b|(?:mill?i)?se[cg]|초)"
_CLOCK = re.compile(
    rb"""[0-9](?<![\w.][0-9])(?:
        [0-9]{3}[-/][0-9]{2}[-/][0-9]{2}[t\ _][0-9]{2}:[0-9]{2}[0-9:.,]*+     # a date with its time
      | [0-9]?:[0-9]{2}:[0-9]{2}[0-9.,]*+
      | (?<=1)[6-9][0-9]{8}(?:[0-9]{3}){0,3}(?:\.[0-9]+)?\b                   # Unix time
      | (?<=0)x[0-9a-f]{8,16}\b                                               # an address in memory
      | (?<!eta\ [0-9])(?<!eta:\ [0-9])(?:[0-9]*+[hm][0-9])?[0-9.]*+\ ?
        (?:(?:[mnu]|\xc2\xb5)?s|(?:milli)?sec(?:ond)?s?|(?:mili)?segundos?|\xec\xb4\x88)(?!\w|\ (?:left|rem|rest))
    )""",
    re.VERBOSE,
)
_VALUE = rb"""[\\"':=#\ (\[]{1,6}"""
_TOKEN = rb"(?=[a-z_-]{0,40}[0-9])[\w-]{6,}"
_AFTER_LABEL = [
    (b"pid", rb"(?<![a-z]pid)" + _VALUE + rb"[0-9]+"),
    (b"process", rb"(?:[-_ ]?id)?" + _VALUE + rb"[0-9]+"),
    (b"req", rb"(?:(?:uest)?[-_ ]?id" + _VALUE + rb"[\w-]+|(?:uest" + _VALUE + b"|[-_])" + _TOKEN + b")"),
    (b"trace", rb"[-_ ]?id" + _VALUE + rb"[\w-]+"),
    (b"correlation", rb"[-_ ]?id" + _VALUE + rb"[\w-]+"),
    (b"duration", rb"\w{0,12}" + _VALUE + rb"[0-9.]+"),
    (b"elapsed", rb"\w{0,12}" + _VALUE + rb"[0-9.]+"),
    (b"latency", rb"\w{0,12}" + _VALUE + rb"[0-9.]+"),
    (b"took", rb"\w{0,12}" + _VALUE + rb"[0-9.]+"),
    (b"time", rb"\w{0,12}" + _VALUE + rb"[0-9.]+"),
    ("시".encode(), r"(?<=[0-9]시) ?[0-9]{1,2}분".encode()),
]
# What changes by itself: the clue, the pattern, and what is left of a match.
_UNSTEADY = [
    (_CLOCK_CLUE.encode(), _CLOCK, b""),
    (rb"[a-z]\[\d{3,7}\]:", re.compile(rb"\[(?<=[a-z]\[)[0-9]{3,7}\]:"), b""),  # as in "sshd[4121]:"
    *[(label, re.compile(label + rest), label) for label, rest in _AFTER_LABEL],
]
_unsteady_clues = finder(clue for clue, _, _ in _UNSTEADY)
_COUNTERS = re.compile(rb"(?:attempt|retry|retries|iteration|intento)s?\W{0,4}[0-9]+").sub
_IDS = re.compile(rb"\b(?=[a-f-]{0,12}[0-9])[0-9a-f][0-9a-f-]{7,}\b").sub

_FAILURE_PHRASES = (
    *("traceback (", "fatal", "denied", "refused", "forbidden", "unauthori", "unrecogni", "usage:"),
    *("unknown option", "unknown flag", "unknown command", "not found", "not exist", "not allowed", "not permitted"),
    *("no such", "cannot", "can't", "could not", "couldn't", "unable to", "timed out", "unavailable", "too many req"),
    *(": ***", "err!", "panic:", "segmentation fault", "core dumped", "illegal option", "unknown arg", "no module n"),
    *("not recogni", "not supported", "unsupported", "missing required", "bad request", "bad gateway"),
    "limit exceeded",
    *("no se pu", "no se encontr", "no existe", "denegad", "inválid", "falló", "오류", "에러", "실패", "수 없", "거부"),
)
_NOT_EMPTY = r"""(?!\w|[\\"':= ]{1,6}(?:null|none|false|0\b|\[\]|\{\}|[,}]))"""  # as `"error": null` is
_AFTER_FAILURE_WORD = {
    "error": r"(?<!no error)" + _NOT_EMPTY,
    "exception": _NOT_EMPTY,
    "invalid": r"(?!at)",
    "http": r"(?:/[0-9.]+)? [45][0-9]{2}\b",
    "fail": r"(?<!\b0 fail)(?:ed|ure)" + _NOT_EMPTY,
    "exit": r"[ _]?(?:code|status)\W{1,4}[1-9]",
    "return": r"[ _]?code\W{1,4}[1-9]",
} | dict.fromkeys(map(re.escape, _FAILURE_PHRASES), "")
_FAILURES = [re.compile(word + rest).search for word, rest in _AFTER_FAILURE_WORD.items()]
_failure_clues = finder(_AFTER_FAILURE_WORD)
_SEARCH = re.compile(r"search|query|find|grep|lookup|retriev|busca|consulta|검색|\"q\"").search
_DONE = re.compile(
    r"\b(?:ok|okay|ack|acknowledged|done|success\w*|affected|(?:insert|update|delete) [0-9]|(?:sav|stor|record|updat"
    r"|insert|delet|creat|archiv|process|receiv|accept|queu|not)ed|sent|listo|hecho|guardad\w|actualizad\w)\b|완료|성공"
).search
_FINDINGS = re.compile(r"result|match|hit|found|\bno\b|\[|\n|없").search
_WORDS = re.compile(r" (?<=[^,:{\[\s] )[^\s,:}\]]").search
_COURTESY = re.compile(
    r"thank|welcome|pleasure|bye\b|take care|appreciate|(?:great|good|nice|wonderful) day|likewise|you too"
    r"|gracias|de nada|placer|adiós|hasta (?:luego|pronto)|igualmente|감사|고맙|고마워|천만에|안녕히"
).search
_BUSINESS = re.compile(r"[?0-9`{]").search
_ACTION = re.compile(r"^(?:Action|Acción) ?\d*:", re.MULTILINE).search
_COUNTER = re.compile(r"(?:observation|step|turn) ?\d+", re.IGNORECASE).match
_FIELD_NAME = re.compile(r"[a-z_][A-Za-z_-]{0,31}\d?").fullmatch
_KINDS = {str: "text", int: "number", float: "number", bool: "boolean", list: "list", dict: "object"}


def steady(result: str, failed: bool) -> bytes:
    """A result without its timestamps, durations, process ids and request ids."""
    data = result.encode().strip().lower()
    if len(data) <= 2 * EDGE_BYTES:
        return _steady(data, failed)
    # Cut at line ends, so that a duration with one more digit doesn't move the cuts.
    start = data.find(b"\n", EDGE_BYTES // 2, EDGE_BYTES) + 1 or EDGE_BYTES
    end = data.rfind(b"\n", -EDGE_BYTES, -EDGE_BYTES // 2) + 1 or -EDGE_BYTES
    return _steady(data[:start], failed) + data[start:end] + _steady(data[end:], failed)


def _steady(data: bytes, failed: bool) -> bytes:
    for index in sorted(_unsteady_clues(data) or ()):
        _, pattern, left = _UNSTEADY[index]
        data = pattern.sub(left, data)
    # Elsewhere an id without a label may be the very thing that was fetched.
    return _IDS(b"", _COUNTERS(b"", data)) if failed else data


def reports_failure(result: str) -> bool:
    """Only Anthropic's protocol has a flag for it, and few agents set that."""
    opening = result[:OPENING_CHARS].lower()
    clues = _failure_clues(opening.encode())
    return clues is not None and any(_FAILURES[index](opening) for index in clues)


def acknowledges(result: str) -> bool:
    """Whether it only says that the call was carried out, as a tool named `query` does after a write."""
    if len(result) > DONE_CHARS:
        return False
    return bool(_DONE(text := result.strip().lower())) and not _FINDINGS(text)


def has_words(arguments: str) -> bool:
    """A command or a question, as against an id or a number."""
    return bool(_WORDS(arguments))


def is_search(tool: str, arguments: str) -> bool:
    return bool(_SEARCH(f"{tool} {arguments[:40].partition(':')[0]}".lower()))


def is_courtesy(text: str) -> bool:
    return len(text) <= COURTESY_CHARS and not _BUSINESS(text) and bool(_COURTESY(text.lower()))


def action_in(answer: str) -> str:
    """What a text agent does, without the thoughts that lead up to it. Empty if the answer is only talk."""
    if found := _ACTION(answer):
        return answer[found.end() :]
    return "".join(answer.split("```")[1::2])


def observation_in(reply: str) -> str:
    """Without the step number that a text agent's framework puts first."""
    return reply[found.end() :] if (found := _COUNTER(reply)) else reply


def shape_of(arguments: str) -> str:
    """The arguments' names and types. A key that doesn't look like a field's name may be data, and is left out."""
    try:
        fields = msgspec.json.decode(arguments, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return "text"
    shapes = {f"{key if _FIELD_NAME(key) else '*'}: {_KINDS.get(type(value), 'null')}" for key, value in fields.items()}
    return "{" + ", ".join(sorted(shapes)[:SHAPE_KEYS]) + "}"
