"""Each command, option, setting, extra, file and Python name that a page or a message mentions exists."""

import re
import tomllib
from functools import cache
from pkgutil import resolve_name

import click
from msgspec import inspect

from rienda.cli import main
from rienda.policy.schema import Settings
from tests.docs.pages import ROOT, blocks, each_page, spans

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
TARGETS = re.findall(r"(?m)^(\w+):", (ROOT / "Makefile").read_text("utf-8"))
SETTINGS = inspect.type_info(Settings)
FILE_NAME = re.compile(r".*\.(py|md|json|jsonl|yaml|yml|db|sql|toml|log|lock|sock)")


def lines(page):
    shell = [line for block in blocks(page, "sh", "console", "text", "") for line in block.splitlines()]
    return [re.sub(r"^\$ |\s#\s.*", "", line) for line in shell] + spans(page)


def is_a_command(words):
    command, context = main, click.Context(main)
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z]+", words[0]):
        if words[0] not in command.list_commands(context):
            return False
        command, words = command.get_command(context, words[0]), words[1:]
    if default := getattr(command, "default", None):
        command = command.get_command(context, default)
    known = {name for parameter in command.get_params(context) for name in parameter.opts} | {"--config", "--json"}
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(words).partition(" -- ")[0])) <= known


def wrong_commands(texts):
    found = [words for text in texts for words in re.findall(r"(?:^|[|;&] |exec \w+ |bin/)rienda ([^|;&]*)", text)]
    return [f"rienda {words}" for words in found if not is_a_command(words.split())]


def is_a_setting(kind, names):
    if not names or isinstance(kind, inspect.AnyType):
        return True
    if isinstance(kind, inspect.UnionType):
        return any(is_a_setting(each, names) for each in kind.types)
    if isinstance(kind, inspect.DictType):
        return is_a_setting(kind.value_type, names[1:])
    fields = getattr(kind, "fields", ())
    return any(field.name == names[0] and is_a_setting(field.type, names[1:]) for field in fields)


def wrong_settings(texts):
    sections = "|".join(field.name for field in SETTINGS.fields)
    found = [name[0] for text in texts if (name := re.match(rf"({sections})(\.\w+)+(?=:|$)", text))]
    return [name for name in found if not FILE_NAME.fullmatch(name) and not is_a_setting(SETTINGS, name.split("."))]


@cache
def is_in_python(name):
    try:
        return resolve_name(name) is not None
    except AttributeError:
        return False


@each_page()
def test_what_a_page_names_exists(page):
    texts = lines(page)

    def named(pattern):
        return [found for text in texts for found in re.findall(pattern, text)]

    paths = named(r"(?<![\w/.-])((?:examples|tests|benchmarks|training|deploy|src|\.ci)/[\w./-]*\w)")
    modules = named(r"-m ((?:tests|benchmarks|training)[\w.]*)")
    extras = [extra for listed in named(r"(?:\.|rienda|\.whl)\[([\w,]+)\]") for extra in listed.split(",")]
    wrong = [
        *wrong_commands(texts),
        *wrong_settings(spans(page)),
        *[path for path in paths if not any(ROOT.glob(f"{path}*"))],
        *[name for name in modules if not any(ROOT.glob(f"{name.replace('.', '/')}*"))],
        *[f"[{extra}]" for extra in extras if extra not in EXTRAS],
        *[f"make {target}" for target in named(r"^make ([a-z]+)") if target not in TARGETS],
        *[name for name in named(r"^(rienda(?:\.\w+)+)\(") if not is_in_python(name)],
    ]
    assert wrong == []


def test_what_a_message_names_exists():
    sources = [path for suffix in ("py", "html", "yaml") for path in (ROOT / "src").rglob(f"*.{suffix}")]
    quoted = [span for path in sources for span in re.findall(r"`([^`\n]+)`", path.read_text("utf-8"))]
    assert len(quoted) > 100 and wrong_commands(quoted) == []


def test_a_wrong_name_is_noticed():
    wrong = ["rienda serv", "rienda keys make x", "rienda runs --last 3", "rienda cache --model m"]
    assert wrong_commands([*wrong, "rienda run --name x -- ls --all"]) == wrong
    assert wrong_settings(["pii.enable", "models.NAME.price.input: 2", "context.py"]) == ["pii.enable"]
