"""One suite for every back end."""

import asyncio
import random
import subprocess
import sys
import uuid

import pytest

from rienda.core.errors import Refusal, SetupError
from rienda.policy import load_policy
from rienda.store.vectors import Labels, open_vectors
from tests.support import write_policy
from tests.vectors.backends import needs, redis_server, stores  # noqa: F401

np = pytest.importorskip("numpy")


def unit(count, seed=0, dimensions=48):
    """Spread unevenly around a common direction, as a model's are."""
    rows = np.random.default_rng(seed).standard_normal((count, dimensions)) / np.arange(1, dimensions + 1) ** 0.3 + 0.3
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


class Blocking:
    def __init__(self, runner, vectors):
        self.runner, self.vectors = runner, vectors

    def __getattr__(self, name):
        return lambda *args: self.runner.run(getattr(self.vectors, name)(*args))

    def close(self):
        if self.vectors:
            self.runner.run(self.vectors.close())
        self.vectors = None

    def ids(self, *args):
        return [match.id for match in self.search(*args)]


@pytest.fixture
def connect(tmp_path):
    """Each call opens the same collection again, as another process would."""
    needs("faiss")
    opened, name = [], uuid.uuid4().hex
    with asyncio.Runner() as runner:

        def connect(settings, suffix=""):
            policy = load_policy(write_policy(tmp_path, stores=settings))
            opened.append(Blocking(runner, open_vectors(policy, name + suffix, Labels())))
            return opened[-1]

        yield connect
        for each in opened:
            each.close()


def test_any_changes_give_what_a_plain_list_would(connect, stores):  # noqa: F811
    vectors, rows, chance, truth = connect(stores), unit(400), random.Random(1), {}
    scopes, pool = ["a", "a:1", "1:a", "인사팀 *", "", "A"], [0, 2**63 - 1, *range(1, 40)]
    for _ in range(100):
        ids, scope, level = chance.sample(pool, 3), chance.choice(scopes), chance.choice([0, 1, 2, 10])
        action, picked = chance.random(), chance.sample(range(400), 3)
        if action < 0.65:
            vectors.add(ids, rows[picked], scope, level)
            truth |= {id: (row, scope, level) for id, row in zip(ids, picked, strict=True)}
        elif action < 0.97:
            vectors.remove(ids)
            truth = {id: entry for id, entry in truth.items() if id not in ids}
        else:
            vectors.clear()
            truth = {}
        query, scope, level = rows[chance.randrange(400)], chance.choice(scopes), chance.choice([0, 1, 2, 10])
        cosines = {id: rows[row] @ query for id, (row, own, rank) in truth.items() if own == scope and rank <= level}
        found = vectors.search(query, 3, scope, level)
        assert [match.cosine for match in found] == pytest.approx(sorted(cosines.values())[::-1][:3], abs=2e-4)
        assert all(match.cosine == pytest.approx(cosines[match.id], abs=2e-4) for match in found)


def test_a_tiny_scope_gets_its_best_although_others_are_nearer(connect, stores):  # noqa: F811
    vectors, rows = connect(stores), unit(110)
    vectors.add(range(100), rows[:100], "crowd")
    vectors.add(range(100, 105), rows[100:105], "mine", 9)
    vectors.add(range(105, 110), -rows[105:], "mine", 1)
    assert sorted(vectors.ids(rows[0], 5, "mine", 1)) == [*range(105, 110)]


def test_an_empty_collection_takes_every_call(connect, stores):  # noqa: F811
    vectors = connect(stores)
    vectors.remove([1])
    vectors.clear()
    assert vectors.search(unit(1)[0], 5, "a") == []


def test_it_survives_a_restart_and_collections_are_apart(connect, stores):  # noqa: F811
    first, rows = connect(stores), unit(2)
    first.add([1, 2], rows, "a")
    first.close()
    other = connect(stores, "-other")
    assert other.search(rows[0], 5, "a") == []
    other.clear()
    assert connect(stores).ids(rows[1], 5, "a") == [2, 1]


@pytest.mark.parametrize("dimensions", [48, 768])
def test_a_large_scope_is_searched_almost_exactly_while_it_changes(connect, dimensions):
    vectors, rows, kept = connect({}), unit(6000, 0, dimensions), set()
    for start in range(0, 6000, 1500):
        vectors.add(range(start, start + 1500), rows[start : start + 1500], "a")
        gone = random.Random(start).sample(range(start + 1500), 300)
        vectors.remove(gone)
        kept = (kept | set(range(start, start + 1500))) - set(gone)
        ids, hits = np.array(sorted(kept)), 0
        for query in unit(40, start + 1, dimensions):
            hits += len(set(vectors.ids(query, 5, "a")) & set(ids[np.argsort(rows[ids] @ query)[-5:]]))
        assert hits >= 0.98 * 200
        assert all(vectors.ids(rows[id], 1, "a") == [id] for id in ids[::40])


def test_a_process_that_slept_through_many_changes_forgets_what_was_removed(connect, monkeypatch):
    writer, reader, rows = connect({}), connect({}), unit(50)
    monkeypatch.setattr("rienda.store.vectors.embedded.KEPT_CHANGES", 5)
    writer.add([0, 1], rows[:2], "a")
    assert len(reader.ids(rows[0], 5, "a")) == 2
    for id in range(1, 49):
        writer.remove([id])
        writer.add([id + 1], rows[id : id + 1], "a")
    assert sorted(reader.ids(rows[0], 5, "a")) == [0, 49]
    writer.clear()
    assert reader.ids(rows[0], 5, "a") == []


WRITER = """
import asyncio, pathlib, sys, numpy
from rienda.store.vectors.embedded import EmbeddedVectors
async def main(vectors, first):
    for id in range(first, first + 100):
        await vectors.add([id], numpy.full((1, 4), 0.5, "float32"), "a")
        assert id in [match.id for match in await vectors.search(numpy.full(4, 0.5, "float32"), 1000, "a")]
asyncio.run(main(EmbeddedVectors(pathlib.Path(sys.argv[1])), int(sys.argv[2])))
"""


def test_processes_that_start_together_share_the_embedded_store(connect):
    reader = connect({})
    path = reader.vectors._path
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, str(first)]) for first in (0, 100, 200)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sorted(reader.ids(np.full(4, 0.5, np.float32), 1000, "a")) == [*range(300)]


def test_redis_is_left_empty_and_its_loss_is_a_503(connect):
    with redis_server() as url:
        vectors = connect({"vectors": url})
        vectors.add([1, 2], unit(2), "a", 3)
        vectors.add([1], unit(1), "b")
        vectors.remove([1, 2])
        assert vectors.runner.run(vectors.vectors._redis.keys()) == []
    with pytest.raises(Refusal, match="vector store") as refused:
        vectors.search(unit(1)[0], 5, "a")
    assert refused.value.status == 503


def test_an_unknown_back_end_is_refused_with_the_right_forms(tmp_path):
    with pytest.raises(SetupError, match="qdrant://HOST:PORT"):
        load_policy(write_policy(tmp_path, stores={"vectors": "http://127.0.0.1:6333"}))
