"""YAML or JSON as a tree of nodes. A slip in its syntax is explained."""

import json
import re
from codecs import BOM_UTF8
from pathlib import Path

import yaml

from rienda.core.errors import SetupError

_ESCAPES = re.compile(rb"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})").sub

# Lines that look right and aren't YAML, and what to do about each.
_SLIPS = [
    (re.compile(rb"(?m)^ *(?:-|[\w.\"'-]+:)?\xc2\xa0"), "has a no-break space, as copied from a web page. Retype it"),
    (re.compile(rb"(?m)^(?:\xef\xbb\xbf)?```"), "is a Markdown code fence. Remove it"),
    (re.compile(rb"(?m)^[ \t]*(?://|/\*)"), "is a comment that doesn't begin with #"),
]
# By the words of the parser's complaint.
_ADVICE = {
    "cannot start any token": "Indent with spaces, not tabs, and put quotes round a value that begins with @, ` or %",
    "tab character": "Indent with spaces, not tabs",
    "another document": "A second `---` starts another document, and only one is read",
    "mapping values are not allowed": "Check the indentation, and put quotes round a value that holds `: `",
    "unknown escape": "Put single quotes, not double ones, round a pattern or a path with \\ in it",
    "did not find expected": "Check the indentation, and that each quote and bracket is closed",
}


def parse(path: Path, source: bytes) -> yaml.Node:
    try:
        root: yaml.Node | None = yaml.compose(_joined_escapes(source), yaml.CSafeLoader)
    except yaml.MarkedYAMLError as error:
        line, problem = error.problem_mark.line + 1 if error.problem_mark else 1, str(error.problem)
        advice = next((f" {advice}." for words, advice in _ADVICE.items() if words in problem), "")
        raise SetupError(f"{path}, line {line}: this is not valid YAML: {problem}.{slip(source) or advice}") from None
    except yaml.YAMLError:
        raise SetupError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    return root or yaml.ScalarNode("tag:yaml.org,2002:null", "")


def slip(source: bytes) -> str:
    """A sentence to add to a fault's message, if a line is its likely cause."""
    for pattern, problem in _SLIPS:
        if found := pattern.search(source):
            line = source.count(b"\n", 0, found.start()) + 1
            return f" Line {line} {problem}."
    return ""


def _joined_escapes(source: bytes) -> bytes:
    """JSON writes an emoji as two escapes, which YAML refuses."""
    if not source.removeprefix(BOM_UTF8).lstrip().startswith((b"{", b"[")):
        return source
    return _ESCAPES(lambda found: b"\\U%08x" % ord(json.loads(b'"%s"' % found[0])) if found[1] else found[0], source)
