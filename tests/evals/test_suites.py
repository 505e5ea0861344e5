"""A suite gives the same cases however it was saved."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.core.errors import SetupError
from rienda.evals.suite import load_suite, suites_at

CLEAN = 'input,expected,max_cost\n"¿Sí, o no?",no,0.5\n우편번호,01230,\n'
SAVED = {
    "bom.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\nPregunta;Respuesta esperada;Max cost\n¿Sí, o no?;no;0,5\n우편번호;01230;\n",
    "title.CSV": "Input, output and cost,,,\n\n,,,\n INPUT , Expected Output ,maxCost,\n"
    '"¿Sí, o no?" , no ,$0.50,\n,,,\n우편번호,01230\n\n',
    "tabs.tsv": "질문\t정답\tmax_cost\t비고\n¿Sí, o no?\tno\t0.5\t확인\n우편번호\t01230",
    "lines.jsonl": '\ufeff{"input": "\\u00bfSí, o no?", "expected_output": "no", "max_cost": 0.5}\r\n\r\n'
    '{"Input": "우편번호", "expected": "01230", "contains": null}',
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "array.jsonl": '// ours\n[\n {\n  "input": "¿Sí, o no?",\n  "expected": "no", "max_cost": 0.5\n },\n'
    ' {"input": "우편번호", "expected": "01230"},\n]',
    "list.yaml": "- input: ¿Sí, o no?\n  expected: no\n  max_cost: 0.5\n- {input: 우편번호, expected: 01230}\n-\n",
    "whole.yml": "name: x\ncases: clean.csv\n",
}


def read(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_suite(folder / name).cases


@pytest.mark.parametrize("name", SAVED)
def test_the_same_cases_however_they_were_saved(tmp_path, name):
    clean = read(tmp_path, "clean.csv", CLEAN)
    assert [[(check.kind, check.wanted) for check in case.checks] for case in clean] == [
        [("equals", "no"), ("max_cost", 500_000_000)],
        [("equals", "01230")],
    ]
    cases = read(tmp_path, name, SAVED[name])
    assert [(case.id, case.input, case.checks) for case in cases] == [
        (case.id, case.input, case.checks) for case in clean
    ]


cells = st.text('a;,\t|"\n 한input', min_size=1).map(str.strip).filter(lambda cell: cell and cell != "input")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_cells_survive_any_separator(tmp_path_factory, rows, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("input", "expected"), *rows])
    cases = read(tmp_path_factory.getbasetemp(), "any.csv", text.getvalue())
    assert [(case.input, case.expected) for case in cases] == rows


def test_a_folder_means_its_yaml_suites(tmp_path):
    (tmp_path / "cases.csv").touch()
    with pytest.raises(SetupError, match="by its own name"):
        suites_at(tmp_path)
    for name in ("b.YML", "a.yaml", ".a.yaml"):
        (tmp_path / name).touch()
    assert [path.name for path in suites_at(tmp_path)] == ["a.yaml", "b.YML"]


def test_values_stay_as_they_were_typed(tmp_path):
    (case,) = read(tmp_path, "s.yaml", "- variables: {country: no, zip: 01230, at: 12:30, n: 3}\n  contains: 1.50")
    assert case.variables == {"country": "no", "zip": "01230", "at": "12:30", "n": 3}
    assert case.checks[0].wanted == "1.50"


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("s.csv", "a,b\n1,2", "needs a row of headings"),
        ("s.csv", "input,expected\n", "has 0 cases"),
        ("s.csv", "input,expected\na,b\nc,", "line 3: this case checks nothing"),
        ("s.csv", "input,expected\n,b", "line 2: this case has no `input`"),
        ("s.csv", "input,expected\nYes, or no?,no", "line 2: this row has more cells"),
        ("s.csv", 'input,expected\na,"b\nc,d\n', "line 2: a quote is opened"),
        ("s.csv", "input,expected,Expected\na,b,c", "`expected` is given twice"),
        ("s.csv", "id,input,expected\n1,a,b\n1,c,d", "line 3: the id 1 is also that of line 2"),
        ("s.csv", "input;max_latency_ms\na;1.500", "could be thousands or decimals"),
        ("s.csv", "input,max_cost\na,nan", "must be a number"),
        ("s.csv", "input,expected\naño,b".encode("cp1252"), "Save it as UTF-8"),
        ("s.jsonl", '{"input": "a", "expected": "b"}\n{"input"', "line 2: each line must be one JSON object"),
        ("s.yaml", "cases:\n- input: a\n  expected: b\n- input: a\n  pattern: (", "line 4: `pattern` is not a valid"),
        ("s.yaml", "- {input: a, json_schema: {type: text}}", "is not a valid JSON schema"),
        ("s.yaml", "- {input: a, g_eval: true}", "needs criteria"),
        ("s.yaml", "- {input: a, g_eval: {criteria: x, threshold: 7}}", "wrong shape"),
        ("s.yaml", "checks: {contians: a}", "line 1: `checks.contians` is not a check. Did you mean `contains`?"),
        ("s.xlsx", b"PK", "Save a spreadsheet as CSV"),
    ],
)
def test_a_fault_is_named(tmp_path, name, text, problem):
    with pytest.raises(SetupError) as error:
        read(tmp_path, name, text)
    assert problem in str(error.value)
