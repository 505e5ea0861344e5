"""A verdict as plain text, Markdown and JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from rienda.core.money import nano, show_money
from rienda.evals.runner import Result
from rienda.evals.texts import short
from rienda.evals.verdict import Verdict

SHOWN_CASES = 50
MAX_OUTPUT_CHARACTERS = 4000

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def headline(verdict: Verdict) -> str:
    return f"Failed: {'; '.join(verdict.reasons)}." if verdict.reasons else "Passed."


def _figures(verdict: Verdict) -> Iterator[tuple[str, str]]:
    counts = f"{verdict.count('pass')} passed, {verdict.count('fail')} failed, {verdict.count('error')} in error"
    yield "Cases", counts
    yield "Pass rate", f"{verdict.pass_rate.show('.1%')}; the threshold is {verdict.threshold:.1%}"
    if compared := verdict.comparison:
        yield "Baseline", f"{compared.baseline}; {compared.pairs} cases compared"
        for name, change, scale, form in (
            ("Change in pass rate, in points", compared.pass_rate, 100, "+.1f"),
            ("Change in judged score", compared.score, 1, "+.2f"),
        ):
            if change:
                reading = "a regression" if change.high < 0 else "better" if change.low > 0 else "within noise"
                yield name, f"{change.show(form, scale)}: {reading}"
        for name, ratio in (("Cost", compared.cost), ("Latency", compared.latency)):
            if ratio:
                yield f"{name}, times the baseline's", ratio.show(".2f")
    yield "Spent", f"{show_money(nano(verdict.cost))} (run {verdict.run_id})"
    for note in verdict.notes:
        yield "Note", note


def _problems(result: Result) -> list[str]:
    return [f"{finding.check}: {finding.detail}" for finding in result.findings if finding.status != "pass"]


def _changes(verdict: Verdict) -> list[tuple[str, str, str]]:
    labels = {result.id: result.label for result in verdict.results}
    changes = verdict.comparison.changes if verdict.comparison else []
    return [(labels[change.id], _passed(change.before), _passed(change.after)) for change in changes]


def _passed(share: float) -> str:
    return "pass" if share == 1 else f"{share:.0%} pass" if share else "fail"


def _failed(verdict: Verdict) -> list[Result]:
    return [result for result in verdict.results if result.status != "pass"]


def _more(rows: Sequence[object]) -> list[str]:
    return ["", f"And {len(rows) - SHOWN_CASES:,} more."] if len(rows) > SHOWN_CASES else []


def text(verdict: Verdict) -> str:
    lines, failed = [f"{verdict.suite} against {verdict.subject}"], _failed(verdict)
    for result in failed[:SHOWN_CASES]:
        lines += ["", f"{result.status.upper()}  {result.label}  ({verdict.file}:{result.line})"]
        lines += [f"  {problem}" for problem in _problems(result)]
        if result.output:
            lines.append(f"  it said: {short(result.output)}")
    lines += _more(failed)
    if changes := _changes(verdict):
        lines += ["", "Changed from the baseline:"]
        lines += [f"  {before} -> {after}  {label}" for label, before, after in changes[:SHOWN_CASES]] + _more(changes)
    return "\n".join([*lines, "", *[f"{name}: {value}" for name, value in _figures(verdict)], "", headline(verdict)])


def _escaped(cell: str) -> str:
    """A model's words stay words: no markup, link, mention or new row."""
    words = " ".join(_NOT_IN_XML.sub(" ", cell).split())
    return re.sub(r"[\\`*_\[\]<>|~&$!#]", r"\\\g<0>", words)


def _literal(cell: str) -> str:
    """As code, in which GitHub makes no link of an address and no mention of a name."""
    words = " ".join(_NOT_IN_XML.sub(" ", cell).split()).replace("`", "'").replace("\\|", "\\ |").replace("|", "\\|")
    return f"` {words} `" if words else ""


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    shown = [headings, ["---"] * len(headings), *rows[:SHOWN_CASES]]
    return ["", *[f"| {' | '.join(row)} |" for row in shown], *_more(rows)]


def markdown(verdict: Verdict) -> str:
    lines = [f"## {_escaped(verdict.suite)} against {_literal(verdict.subject)}", "", f"**{headline(verdict)}**"]
    lines += _table(["Figure", "Value"], [(name, _escaped(value)) for name, value in _figures(verdict)])
    if changes := _changes(verdict):
        lines += ["", "### Changed from the baseline"]
        lines += _table(["Case", "Before", "After"], [(_literal(label), *rest) for label, *rest in changes])
    if failed := _failed(verdict):
        rows = [
            (_literal(each.label), each.status, _literal("; ".join(_problems(each))), _literal(short(each.output)))
            for each in failed
        ]
        lines += ["", "### Cases that didn't pass", *_table(["Case", "Result", "Why", "Answer"], rows)]
    return "\n".join(lines) + "\n"


def junit(verdicts: Sequence[Verdict]) -> bytes:
    def add(parent: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
        cleaned = {name: _NOT_IN_XML.sub(" ", str(value)) for name, value in attributes.items()}
        element = ElementTree.SubElement(parent, tag, cleaned)
        element.text = _NOT_IN_XML.sub(" ", text) or None
        return element

    root = ElementTree.Element("testsuites")
    for verdict in verdicts:
        suite = add(root, "testsuite", name=verdict.suite, file=verdict.file)
        for result in verdict.results:
            place = {"classname": verdict.suite, "file": verdict.file, "line": result.line}
            case = add(suite, "testcase", "", name=result.label, time=f"{result.latency_ms / 1000:.3f}", **place)
            if problems := _problems(result):
                said = f"\n\nIt said: {result.output[:MAX_OUTPUT_CHARACTERS]}" if result.output else ""
                tag = "error" if result.status == "error" else "failure"
                add(case, tag, "\n".join(problems) + said, message=problems[0])
        if verdict.comparison and verdict.comparison.regressions:
            case = add(suite, "testcase", name="no regression from the baseline", classname=verdict.suite)
            add(case, "failure", text(verdict), message=headline(verdict))
        for name, path in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
            suite.set(name, str(len(suite.findall(path))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"
