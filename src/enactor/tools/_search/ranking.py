"""Ranking by words, and by meaning too if there are embeddings.

The weights were chosen on the tuning half of benchmarks/search.py.
"""

import contextlib
import functools
import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import bm25s
import numpy as np
import snowballstemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS
from numpy.typing import NDArray

from enactor._errors import UsageError
from enactor.tools._search.catalogue import Embed, Fields, words

Vectors = NDArray[np.float32]
_BATCH = 64


class Embedder:
    def __init__(self, model: str | os.PathLike[str] | Embed) -> None:
        self._known: dict[bytes, bytes] = {}  # vectors, by the hash of their text
        self._file: Path | None = None  # a function has no name under which to keep its vectors
        if callable(model):
            self._model = model
        else:
            from enactor.tools._search.encoder import Encoder

            self._model = encoder = Encoder(model)
            cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
            self._file = cache / "enactor" / f"vectors-{encoder.identity}.db"

    def remembered(self, texts: Sequence[str]) -> Vectors:
        """`embed`, through the cache. Not for queries, which may hold a user's data."""
        keys = [hashlib.sha256(text.encode(errors="replace")).digest() for text in texts]
        with self._store() as db:
            for key in set(keys) - self._known.keys():
                self._known.update(db.execute("SELECT * FROM vectors WHERE key = ?", (key,)))
        missing = [pair for pair in zip(keys, texts, strict=True) if pair[0] not in self._known]
        for start in range(0, len(missing), _BATCH):
            batch = dict(missing[start : start + _BATCH])
            made = dict(zip(batch, map(bytes, self.embed(list(batch.values()))), strict=True))
            self._known |= made
            with self._store() as db:
                db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", made.items())
        return np.stack([np.frombuffer(self._known[key], np.float32) for key in keys])

    def embed(self, texts: list[str]) -> Vectors:
        given = self._model([text.encode(errors="replace").decode() for text in texts])
        try:
            vectors = np.asarray(given, dtype=np.float32)
        except (TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise UsageError(
                "The `embeddings` function must return a vector of numbers for each text, all of "
                "one length."
            )
        return unit(vectors)

    @contextlib.contextmanager
    def _store(self) -> Iterator[sqlite3.Connection]:
        """A cache that cannot be used only costs time, so its faults are passed over."""
        try:
            db = _open(self._file)
        except (OSError, sqlite3.Error):
            db = _open(None)
        with contextlib.closing(db), contextlib.suppress(sqlite3.Error), db:
            yield db


def unit(vectors: Vectors) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths, lengths, 1), dtype=np.float32)


def _open(file: Path | None) -> sqlite3.Connection:
    if file:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as on_failure:
        db = on_failure.enter_context(contextlib.closing(sqlite3.connect(file or ":memory:")))
        db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        on_failure.pop_all()
    return db


_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)
_FIELD_WEIGHTS = (3, 2, 1, 2)  # in the order of `Fields`
_GRAM = 4
_WORDS_BESIDE_MEANING = 0.3  # the best match by words gains this much on its cosine


class Index:
    """Not for two threads at once: a stemmer has state."""

    def __init__(self, documents: Sequence[Fields], embedder: Embedder | None = None) -> None:
        stem = snowballstemmer.stemmer("english").stemWord
        bags = list(map(_weighted_words, documents))
        # Pieces of words match what stems miss: typos, joined words, text without spaces.
        self._by_words = [_Bm25(bags, lambda word: [stem(word)]), _Bm25(bags, _pieces)]
        self._by_meaning = embedder and _Meanings(documents, embedder)
        self._numbers = [_numbers(f"{each.name} {each.description}") for each in documents]

    def rank(self, query: str) -> list[int]:
        """The positions of the documents that match, best first."""
        keywords = _keywords(query)
        scores = np.mean([index.scores(keywords) for index in self._by_words], axis=0)
        if self._by_meaning:
            scores = _WORDS_BESIDE_MEANING * scores + self._by_meaning.scores(query)
        numbers = _numbers(query)  # they only break ties, as between forms 1040 and 1099
        order = np.lexsort(([-len(numbers & own) for own in self._numbers], -scores))
        return list(order[scores[order] > 0].tolist())


class _Bm25:
    def __init__(self, bags: list[list[str]], terms_of: Callable[[str], list[str]]) -> None:
        self._terms_of, cached = terms_of, functools.cache(terms_of)
        self._index = bm25s.BM25()
        # No word has an underscore, so it stands in for "no terms", which the library refuses.
        corpus = [[term for word in bag for term in cached(word)] or ["_"] for bag in bags]
        self._index.index(corpus, show_progress=False)

    def scores(self, keywords: list[str]) -> Vectors:
        """From 0 to 1, which is the best match's."""
        terms = dict.fromkeys(term for word in keywords for term in self._terms_of(word))
        scores: Vectors = self._index.get_scores(list(terms) or ["__"])
        return scores / (scores.max() or np.float32(1))


class _Meanings:
    """Each side is the mean of two vectors: of its gist, and of all that it says."""

    def __init__(self, documents: Sequence[Fields], embedder: Embedder) -> None:
        self._embedder = embedder
        gists = [f"{' '.join(words(each.name))}: {each.description}" for each in documents]
        wholes = [
            f"{gist} {each.parameters} {each.choices}"
            for gist, each in zip(gists, documents, strict=True)
        ]
        self._vectors = unit(embedder.remembered(gists) + embedder.remembered(wholes))

    def scores(self, query: str) -> Vectors:
        gist = " ".join(filter(str.isalpha, _keywords(query))) or query
        vector = unit(self._embedder.embed([gist, query]).sum(axis=0))
        return self._vectors @ vector


def _keywords(text: str) -> list[str]:
    """A number in a query is nearly always an argument, and says nothing of the tool."""
    return [word for word in words(text) if word not in _STOPWORDS and not word.isdigit()]


def _numbers(text: str) -> set[str]:
    return set(filter(str.isdigit, words(text)))


def _weighted_words(document: Fields) -> list[str]:
    weighted = zip(document, _FIELD_WEIGHTS, strict=True)
    return [word for text, weight in weighted for word in _keywords(text) * weight]


def _pieces(word: str) -> list[str]:
    marked = f"<{word}>"
    return [marked[at : at + _GRAM] for at in range(max(1, len(marked) - _GRAM + 1))]
