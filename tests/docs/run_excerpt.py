"""Runs the Python on standard input, a statement at a time. One ends early at a name that is the reader's to define."""

import ast
import asyncio
import inspect
import sys

import rienda

names = {"rienda": rienda, "__name__": "__main__"}
for statement in ast.parse(sys.stdin.read()).body:
    code = compile(ast.Module([statement], []), "the page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    try:
        if inspect.iscoroutine(waiting := eval(code, names)):
            asyncio.run(waiting)
    except NameError as error:
        if not any(isinstance(node, ast.Name) and node.id == error.name for node in ast.walk(statement)):
            raise
