"""Ranking by words, and by meaning too if there are embeddings.

The weights were chosen on the tuning half of benchmarks/search.py.
"""

import functools
from collections.abc import Callable, Sequence

import bm25s
import numpy as np
import snowballstemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from enactor.tools._search.documents import Fields, words
from enactor.tools._search.embeddings import Embedder, Vectors, unit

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
