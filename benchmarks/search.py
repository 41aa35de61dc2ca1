"""How often search puts the right tool in its top five: `python -m benchmarks.search [DATA]`.

BFCL's questions are the queries, word for word, and all its tools are one catalogue.
"""

import argparse
import random
from pathlib import Path

import bm25s
import snowballstemmer

from benchmarks import catalogues
from enactor import Session, ToolSearch
from enactor.tools import words
from tests.support.internals import toolbox_of

CATEGORIES = ("simple_python", "multiple", "live_simple", "live_multiple")
MODEL = "Xenova/all-MiniLM-L6-v2"
TOP = 5


def pool(data=catalogues.DATA):
    """The first definition of each name, and each question with its tool's name."""
    definitions, questions = {}, []
    for row in (row for category in CATEGORIES for row in catalogues.bfcl(category, data)):
        for definition in row["function"]:
            definitions.setdefault(definition["name"], definition)
        said = [message["content"] for message in row["question"][0] if message["role"] == "user"]
        questions.append((" ".join(said), next(iter(row["ground_truth"][0]))))
    return list(definitions.values()), questions


def halves(questions):
    """The ranking's weights were chosen on the first half alone."""
    shuffled = random.Random(0).sample(questions, len(questions))
    return shuffled[: len(shuffled) // 2], shuffled[len(shuffled) // 2 :]


def plain_bm25(definitions):
    """The library as it comes, with stems, over names, descriptions and parameters."""
    options = {"stemmer": snowballstemmer.stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    index.index(bm25s.tokenize(list(map(_text, definitions)), **options), show_progress=False)

    def search(query):
        found, _ = index.retrieve(bm25s.tokenize(query, **options), k=TOP, show_progress=False)
        return [definitions[at]["name"] for at in found[0]]

    return search


def _text(definition):
    parameters = definition["inputSchema"].get("properties", {})
    said = [f"{name} {schema.get('description', '')}" for name, schema in parameters.items()]
    return " ".join([*words(definition["name"]), definition["description"], *said])


def through(session):
    def search(query):
        result = session.call("search_tools", {"query": query, "limit": TOP})
        assert result.status == "ok", result.error
        tools = toolbox_of(session).tools
        return [tools.find(found["name"]).name for found in result.value]

    return search


def report(label, search, split):
    hits = [sum(name in search(query) for query, name in half) for half in split]
    shares = [hit / len(half) for hit, half in zip(hits, split, strict=True)]
    shares.append(sum(hits) / sum(map(len, split)))
    print(f"| {label} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=catalogues.DATA)
    parser.add_argument("--embeddings", default=MODEL, help="a model, or '' for none")
    arguments = parser.parse_args()
    if not (arguments.data / "bfcl").is_dir():
        parser.error(f"{arguments.data} has no bfcl folder. Name the folder that holds it.")
    definitions, questions = pool(arguments.data)
    split, tools = halves(questions), list(map(catalogues.as_tool, definitions))
    print(f"{len(questions):,} questions, {len(tools):,} tools\n")
    print("| Ranking | Tuning half | Held-out half | All |\n| --- | --- | --- | --- |")
    report("Plain stemmed BM25", plain_bm25(definitions), split)
    for model in dict.fromkeys((None, arguments.embeddings or None)):
        with Session(tools, search=ToolSearch(embeddings=model), journal=":memory:") as session:
            report(f"With {model}" if model else "Default", through(session), split)


if __name__ == "__main__":
    main()
