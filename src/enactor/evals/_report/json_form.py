"""The object that `--json` prints, and the way back from it."""

from dataclasses import asdict
from typing import Any

from pydantic import TypeAdapter, ValidationError

from enactor._errors import UsageError
from enactor.evals._report.comparison import Comparison
from enactor.evals._report.figures import by_kind, by_mode, is_partial, paired_tests
from enactor.evals._results import Results
from enactor.tools import to_jsonable

FORMAT = 1
_REMEDY = "Give a file that `enactor eval --json` wrote."


def summary(results: Results, comparison: Comparison | None = None) -> dict[str, Any]:
    """Strict JSON data: the results as they are, and the figures computed from them."""
    data: dict[str, Any] = to_jsonable(
        {
            "format": FORMAT,
            **asdict(results),
            "partial": is_partial(results),
            "modes": {mode: asdict(figures) for mode, figures in by_mode(results).items()},
            "kinds": {
                kind: {mode: asdict(figures) for mode, figures in modes.items()}
                for kind, modes in by_kind(results).items()
            },
            "tests": [asdict(test) for test in paired_tests(results)],
            "comparison": asdict(comparison) if comparison else None,
        }
    )
    return data


def results_from_summary(data: object) -> Results:
    if (
        not isinstance(data, dict)
        or "format" not in data
        or not isinstance(data.get("modes"), dict)
    ):
        raise UsageError(f"This is not the result of an eval. {_REMEDY}")
    if data["format"] != FORMAT:
        raise UsageError(
            f"This result has format {data['format']!r}, and this Enactor reads format {FORMAT}. "
            "Upgrade Enactor, or run the eval again."
        )
    try:
        return TypeAdapter(Results).validate_python({**data, "modes": list(data["modes"])})
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise UsageError(f"This result is damaged at {place}: {fault['msg']}. {_REMEDY}") from None
