"""The names that people give a suite's columns."""

from rienda.evals.checks import READERS

_OTHER_NAMES = {
    "input": "user_input question query prompt entrada pregunta 입력 질문",
    "expected": "expected_output expected_result expected_answer answer ideal esperado respuesta "
    "respuesta_esperada resultado_esperado 정답 기대값 기대_결과",
    "pattern": "regex",
    "tools_called": "expected_tools",
    "g_eval": "geval",
    "notes": "notas 비고 메모",
}

# By a heading in snake case: the part of a case that its column holds. Any other column is a variable.
PARTS = {name: name for name in ("id", "input", "expected", "variables", "notes", *READERS)} | {
    other: name for name, others in _OTHER_NAMES.items() for other in others.split()
}
