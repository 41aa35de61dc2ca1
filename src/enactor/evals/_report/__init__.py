"""An eval's results in the terminal, as JSON, as CSV and as a page, and against earlier ones."""

from enactor.evals._report.comparison import Comparison, check_allowed_drop, compare
from enactor.evals._report.json_form import results_from_summary, summary
from enactor.evals._report.page import write_html
from enactor.evals._report.spreadsheet import write_csv
from enactor.evals._report.terminal import print_report

__all__ = [
    "Comparison",
    "check_allowed_drop",
    "compare",
    "print_report",
    "results_from_summary",
    "summary",
    "write_csv",
    "write_html",
]
