"""The keyword index, on Tantivy.

A term is filed under its passage's label, and a search asks only for the labels that its caller may read. So the
filter costs nothing, and not even a word's rarity tells of documents that the caller can't see.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tantivy
from filelock import FileLock
from tantivy import Occur, Query
from xxhash import xxh3_64_hexdigest

from rienda.core.errors import SetupError
from rienda.core.memo import Memo
from rienda.knowledge.library import Holdings, Stored
from rienda.knowledge.terms import Terms
from rienda.store.vectors import Floats

WRITER_BYTES = 32_000_000
MAX_TERMS = 64  # of a long query, the rarest are used
MAX_POSTINGS = 30_000  # words past this many occurrences are too common to find candidates by, but still score them


class Hits(NamedTuple):
    passages: list[int]
    terms: Terms  # the query's, in order and each once
    rarities: Floats


@lru_cache(4096)
def _prefix(department: str, level: int) -> str:
    return xxh3_64_hexdigest(f"{level}:{department}".encode())[:10]


def _rarity(count: int, passages: int) -> float:
    """BM25's inverse document frequency. Removed passages are counted until their segment is merged."""
    return math.log(1 + (max(passages - count, 0) + 0.5) / (count + 0.5))


class Keywords:
    def __init__(self, folder: Path) -> None:
        fields = tantivy.SchemaBuilder().add_integer_field("id", indexed=True, fast=True)
        self._schema = fields.add_text_field("terms", tokenizer_name="whitespace", index_option="freq").build()
        folder.mkdir(exist_ok=True)
        try:
            with FileLock(folder.with_suffix(".lock")):
                self._index = tantivy.Index(self._schema, str(folder))
        except ValueError as error:
            raise SetupError(f"Can't open {folder}: {error} Delete it, and run `rienda knowledge reindex`.") from None
        self._index.config_reader("manual")
        self.reload()

    def reload(self) -> None:
        self._index.reload()
        self._searcher = self._index.searcher()
        self._counts: Memo[str, int] = Memo(200_000)

    def update(self, stale: Iterable[int] | None, passages: Iterable[Stored]) -> None:
        """Drops the entries of `stale` (all, if None), then adds. One process at a time may call it."""
        try:
            writer = self._index.writer(WRITER_BYTES, 1)
            if stale is None:
                writer.delete_all_documents()
            for id in stale or ():
                writer.delete_documents_by_term("id", id)
            for passage in passages:
                prefix, document = _prefix(passage.department, passage.level), tantivy.Document()
                hashes = np.frombuffer(passage.terms, np.uint32).tolist()
                document.add_integer("id", passage.id)
                document.add_text("terms", " ".join([f"{prefix}{term:x}" for term in hashes]))
                writer.add_document(document)
            writer.commit()
            writer.wait_merging_threads()
        except ValueError as error:
            raise SetupError(f"Can't write the keyword index: {error}") from None

    def search(self, query: Terms, readable: Holdings, limit: int) -> Hits:
        prefixes, found = [_prefix(*label) for label in readable.labels], []
        for term in set(query.tolist()):
            counts = {filed: self._count(filed) for filed in [f"{prefix}{term:x}" for prefix in prefixes]}
            found.append((sum(counts.values()), term, counts))
        found = sorted(found, key=lambda each: (not each[0], each[:2]))[:MAX_TERMS]

        clauses, postings, everything = list[tuple[Occur, Query]](), 0, self._searcher.num_docs
        for total, _, counts in found:
            if (postings := postings + total) > MAX_POSTINGS and clauses:
                break
            for filed, count in counts.items():
                if count:  # Tantivy weighs a term by its rarity in the whole index, which the boost replaces
                    boost = _rarity(total, readable.passages) / _rarity(count, everything)
                    term_query = Query.term_query(self._schema, "terms", filed, "freq")
                    clauses.append((Occur.Should, Query.boost_query(term_query, boost)))
        hits = self._searcher.search(Query.boolean_query(clauses), limit, count=False).hits
        ids = self._searcher.fast_field_values("id", [address for _, address in hits])

        found.sort(key=lambda each: each[1])
        rarities = np.array([_rarity(total, readable.passages) for total, _, _ in found], np.float32)
        return Hits([int(id or 0) for id in ids], np.array([each[1] for each in found], np.uint32), rarities)

    def _count(self, filed: str) -> int:
        known = self._counts.get(filed)
        return self._counts.put(filed, self._searcher.doc_freq("terms", filed)) if known is None else known
