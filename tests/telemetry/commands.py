"""Commands run in this process, since starting Python for each would take most of the tests' time."""

import json
from contextlib import chdir

from click.testing import CliRunner

from rienda.cli import main


def rienda(*args, cwd, env=None):
    with chdir(cwd):
        return CliRunner().invoke(main, [str(each) for each in args], env=env, catch_exceptions=False)


def rows_of(gateway, *args):
    done = rienda(*args, "--json", cwd=gateway.folder)
    assert done.exit_code == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
