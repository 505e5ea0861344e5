import json
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from rienda.cli import main
from tests.embedding.models import tiny_bert
from tests.support import write_policy
from tests.vectors.backends import needs


@dataclass
class Base:
    """A knowledge base in `folder`, driven by the command line in this process."""

    folder: object
    provider: object
    settings: dict

    def configure(self, **settings):
        self.settings |= settings
        return write_policy(self.folder, self.provider, **self.settings)

    def write(self, files):
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def run(self, *args):
        return CliRunner().invoke(main, [*map(str, args)], catch_exceptions=False)

    def rows(self, *args, code=0):
        done = self.run(*args, "--json")
        assert done.exit_code == code, done.output
        return [json.loads(line) for line in done.stdout.splitlines()]

    def add(self, *args, department="hr", level=1, code=0):
        """The status of each file, by its name."""
        rows = self.rows("knowledge", "add", *args, "--department", department, "--security-level", level, code=code)
        return {row["source"].rpartition("/")[2]: row["status"] for row in rows}

    def search(self, query, department="hr", clearance=1, limit=5):
        return self.rows(
            "knowledge", "search", query, "--department", department, "--clearance", clearance, "--limit", limit
        )

    def key(self, name, *options):
        return {"authorization": f"Bearer {self.rows('keys', 'create', name, *options)[0]['key']}"}


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A converted embedder that knows nothing, so keywords decide."""
    needs("tantivy")
    from rienda.models.source import converted

    tiny_bert(folder := tmp_path_factory.mktemp("tiny"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIENDA_MODELS", str(tmp_path_factory.mktemp("models")))
        return str(converted(folder))


@pytest.fixture
def base(tmp_path, monkeypatch, provider, tiny_model):
    monkeypatch.chdir(tmp_path)
    made = Base(tmp_path, provider, {"embedder": {"folder": tiny_model}, "pii": {"entities": {"PERSON": False}}})
    made.configure()
    return made
