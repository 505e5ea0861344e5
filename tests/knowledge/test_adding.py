"""`rienda knowledge add`, `remove`, `list` and `reindex`."""

import os
import subprocess
import sys
from pathlib import Path

from rienda.testing import Reply
from rienda.testing.provider import PRICE
from tests.embedding.models import tiny_bert
from tests.vectors.backends import stores  # noqa: F401

LABELS = ["--department", "hr", "--security-level", "1"]


def listed(base):
    return {Path(row["source"]).name: row["security_level"] for row in base.rows("knowledge", "list")}


def embedded(provider):
    texts = [text for received in provider.received for text in received.body["input"]]
    provider.received.clear()
    return texts


def use_provider(base):
    base.configure(embedder={"model": "embed"}, models={"embed": {"provider": "main", "price": PRICE}})


def test_adding_again_embeds_only_what_changed(base, provider):
    use_provider(base)
    base.write({"docs/a.csv": "item,price\npen,1\nink,2\n", "docs/b.txt": "bee", "docs/deep/c.md": "sea"})
    assert set(base.add("docs").values()) == {"added"} and len(embedded(provider)) == 4
    base.write({"docs/a.csv": "item,price\npad,3\npen,1\n"})
    (base.folder / "docs/deep/c.md").unlink()
    assert base.add("docs/../docs/") == {"a.csv": "updated", "b.txt": "unchanged", "c.md": "removed"}
    assert embedded(provider) == ["item: pad price: 3"]
    assert set(base.add("docs", level=2).values()) == {"relabelled"} and embedded(provider) == []
    found = {(row["text"], row["location"]) for row in base.search("pen", clearance=2)}
    assert found == {("item: pad\nprice: 3", "row 2"), ("item: pen\nprice: 1", "row 3"), ("bee", "line 1")}


def test_unreadable_files_are_named_and_the_rest_go_in(base):
    bad = {
        "a.pdf": b"%PDF-1.4 no",
        "b.docx": b"PK",
        "c.txt": "ñandú".encode("cp1252"),
        "d.jsonl": '"ok"\n{',
        "e.xlsx": "",
    }
    bad |= {"f.csv": 'a,b\n1,"2\n', "g.txt": "hi".encode("utf-16-le"), "h.jsonl": "[" * 100_000}
    others = {"ok.TXT": "fine", "logo.png": "x", "empty.md": " \n", ".git/x.txt": "x", "~$ok.docx": "x"}
    base.write({f"docs/{name}": content for name, content in (bad | others).items()})
    os.mkfifo(base.folder / "docs/pipe.txt")
    (base.folder / "docs/loop").symlink_to(base.folder / "docs")
    done = base.run("knowledge", "add", "docs", "absent.txt", *LABELS)
    assert done.exit_code == 1 and "10 failed" in done.stdout and "3 skipped" in done.stdout
    assert all(name in done.stderr for name in [*bad, "pipe.txt", "absent.txt", "logo.png", "on line 2", "--encoding"])
    assert listed(base) == {"ok.TXT": 1}
    assert base.add("docs/c.txt", "--encoding", "cp1252") == {"c.txt": "added"}
    assert base.search("nandu")[0]["text"] == "ñandú"


def test_a_file_that_breaks_keeps_its_text_but_not_under_a_new_label(base):
    base.write({"a.jsonl": '"secret"'})
    base.add("a.jsonl", level=5)
    base.write({"a.jsonl": '"public"\n{'})
    base.add("a.jsonl", level=5, code=1)
    assert [row["text"] for row in base.search("secret", clearance=5)] == ["secret"]
    base.add("a.jsonl", level=0, code=1)
    assert listed(base) == {}


def test_adding_a_folder_never_opens_what_has_a_label_of_its_own(base):
    base.write(dict.fromkeys(("docs/a.txt", "docs/low.txt", "docs/law.txt", "docs/pay/b.txt"), "text"))
    base.add("docs/pay", level=5), base.add("docs/low.txt", level=0), base.add("docs/law.txt", department="law")
    base.write({"docs/pay/b.txt": "salary", "docs/pay/new.txt": "bonus"})
    assert "keeps the label hr, 5" in base.run("knowledge", "add", "docs", *LABELS).stderr
    assert {Path(row["source"]).name for row in base.search("text")} == {"a.txt", "low.txt"}
    assert listed(base) == {"a.txt": 1, "low.txt": 1, "law.txt": 1, "b.txt": 5, "new.txt": 5}
    assert base.search("salary", clearance=5)[0]["text"] == "salary"

    base.add("docs/pay"), base.rows("knowledge", "remove", "docs/law.txt"), base.add("docs"), base.add("docs", level=0)
    assert len(base.search("text", clearance=0)) == 5


def test_removing_a_folder_leaves_its_neighbours(base):
    base.write(dict.fromkeys(("do_s/a.txt", "do_s/deep/b.txt", "docs/c.txt", "do_s2/d.txt"), "text"))
    base.add("do_s", "docs", "do_s2")
    assert len(base.rows("knowledge", "remove", "do_s")) == 2
    assert listed(base) == {"c.txt": 1, "d.txt": 1} and (base.folder / "do_s/a.txt").exists()
    again = base.run("knowledge", "remove", "do_s")
    assert again.exit_code == 1 and "No document is at or under" in again.stderr


def test_labels_are_required_and_an_agent_may_not_choose_them(base, monkeypatch):
    base.write({"a.txt": "text"})
    for options in (LABELS[:2], LABELS[2:], ["--department", " ", *LABELS[2:]], [*LABELS[:3], "-1"]):
        assert base.run("knowledge", "add", "a.txt", *options).exit_code == 2
    base.add("a.txt")
    monkeypatch.setenv("RIENDA_RUN", "r")
    for command in (["add", "a.txt", *LABELS], ["search", "text", *LABELS], ["remove", "a.txt"], ["list"], ["reindex"]):
        assert "Only a person" in base.run("knowledge", *command).stderr


def test_an_add_that_the_embedder_cut_short_goes_on_where_it_was(base, provider):
    use_provider(base)
    base.write({"a.jsonl": "\n".join(f'"row {n}"' for n in range(100))})
    provider.script = lambda received: Reply(status=400 if len(provider.received) > 2 else 200)
    assert "a.jsonl. Add again" in base.run("knowledge", "add", "a.jsonl", *LABELS).stderr
    assert "36 passages" in base.run("knowledge", "list").stderr
    provider.script = lambda received: Reply()
    embedded(provider)
    assert base.add("a.jsonl") == {"a.jsonl": "unchanged"} and len(embedded(provider)) == 36
    assert len(base.search("row", limit=100)) == 100


def test_another_embedder_or_store_is_refused_until_reindexed(base, stores, monkeypatch):  # noqa: F811
    monkeypatch.setenv("RIENDA_MODELS", str(base.folder / "models"))
    base.write({"a.txt": "salary"})
    base.add("a.txt")
    (base.folder / "a.txt").unlink()
    tiny_bert(base.folder / "other", seed=1)
    for change, count in [({"stores": stores}, 0)] * bool(stores) + [({"embedder": {"folder": "other"}}, 1)]:
        base.configure(**change)
        assert "rienda knowledge reindex" in base.run("knowledge", "search", "salary", *LABELS).stderr
        assert base.rows("knowledge", "reindex") == [{"embedded": count}]
        assert len(base.search("no word in common")) == 1 and base.search("salary")[0]["cosine"] == 1


def test_two_commands_may_add_at_once(base):
    base.write({f"{side}/{n}.txt": f"{side} {n}" for side in "ab" for n in range(40)})
    started = [subprocess.Popen([sys.executable, "-m", "rienda", "knowledge", "add", side, *LABELS]) for side in "ab"]
    assert [process.wait() for process in started] == [0, 0]
    assert len(base.search("unknown", limit=100)) == 80
