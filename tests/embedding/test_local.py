import json
import math
import shutil
import subprocess
import sys

import pytest

from rienda.core.errors import SetupError
from tests.embedding.models import HEADS, LAYERS, LETTERS, needs_default_model, tiny_bert

np = pytest.importorskip("numpy")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RIENDA_MODELS", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load(*model):
    from rienda.models.embedder import LocalEmbedder

    return LocalEmbedder.load(*model)


def plain_bert(weights, ids, first_position):
    """The textbook forward pass, in full precision."""

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normalise(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    words, places, kinds = (weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type"))
    x = normalise(words[ids] + places[first_position:][: len(ids)] + kinds[0], "embeddings.LayerNorm")
    for layer in (f"encoder.layer.{n}" for n in range(LAYERS)):
        q, k, v = (
            dense(x, f"{layer}.attention.self.{part}").reshape(len(ids), HEADS, -1).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        shares = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1]))
        mixed = (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = normalise(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output.LayerNorm")
        wide = dense(x, f"{layer}.intermediate.dense")
        wide = wide * (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
        x = normalise(x + dense(wide, f"{layer}.output.dense"), f"{layer}.output.LayerNorm")
    return x


@pytest.mark.parametrize(("family", "first_position"), [("bert", 0), ("xlm-roberta", 2)])
@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token"])
def test_the_converted_graph_computes_what_bert_does(tmp_path, own_cache, family, first_position, pooling):
    weights = tiny_bert(folder := tmp_path / "tiny", model_type=family, pad_token_id=1)
    (folder / "modules.json").write_text('[{"path": "pool", "type": "sentence_transformers.models.Pooling"}]')
    (folder / "pool").mkdir()
    (folder / "pool/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    states = plain_bert(weights, [1, *(2 + LETTERS.index(letter) for letter in "rienda")], first_position)
    expected = states.mean(0) if pooling == "mean_tokens" else states[0]
    assert load(folder).embed(["R i e n d a"])[0] @ expected / np.linalg.norm(expected) > 0.999


def test_a_vector_does_not_depend_on_its_batch_and_long_texts_are_cut(tmp_path, own_cache):
    tiny_bert(tmp_path / "tiny")
    model = load(tmp_path / "tiny")
    together = model.embed(["a b", "", "x " * 63, "x " * 5_000_000])
    assert (together[0] == model.embed(["a b"])[0]).all() and (together[2] == together[3]).all()
    assert np.linalg.norm(together, axis=1) == pytest.approx(1, abs=1e-5)
    assert [model.is_cut(text) for text in ("x " * 63, "x " * 64, " " * 5000 + "x")] == [False, True, True]


def test_processes_that_start_together_convert_once(tmp_path, own_cache):
    tiny_bert(tmp_path / "tiny")
    script = (
        "import pathlib, rienda.models.embedder as e; print(e.LocalEmbedder.load(pathlib.Path('tiny')).embed(['a']))"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) for _ in range(3)]
    printed, said = zip(*(process.communicate() for process in started), strict=True)
    assert len(set(printed)) == 1 and printed[0].startswith("[[")
    assert "".join(said).count("Preparing the embedder") == 1


def test_a_converted_folder_can_be_copied_and_new_weights_are_another_model(tmp_path, own_cache):
    from rienda.models.source import converted, identify

    tiny_bert(folder := tmp_path / "tiny")
    copy, before = shutil.copytree(converted(folder), tmp_path / "copy"), identify(folder)
    assert identify(copy) == before and (load(copy).embed(["a"]) == load(folder).embed(["a"])).all()
    tiny_bert(folder, seed=1)
    assert identify(folder) != before and (load(copy).embed(["a"]) != load(folder).embed(["a"])).any()


def test_a_model_that_cannot_be_converted_says_why_and_can_be_mended(tmp_path, own_cache):
    tiny_bert(folder := tmp_path / "tiny", model_type="mpnet")
    with pytest.raises(SetupError, match="only bert, roberta, xlm-roberta"):
        load(folder)
    tiny_bert(folder, num_hidden_layers=3)
    with pytest.raises(SetupError, match=r"encoder\.layer\.2"):
        load(folder)
    tiny_bert(folder)
    assert load(folder).dimensions == 32


def test_the_default_model_knows_one_meaning_in_three_languages():
    needs_default_model()
    asked, *others = load().embed(
        [
            "How do I reset my password?",
            "¿Cómo restablezco mi contraseña?",
            "비밀번호를 어떻게 재설정하나요?",
            "It is raining.",
        ]
    )
    spanish, korean, unrelated = np.array(others) @ asked
    assert min(spanish, korean) > 0.8 and unrelated < 0.2
