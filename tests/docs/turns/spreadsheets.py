"""The scripted model of docs/guides/spreadsheets.md. Its answers come from the code's output."""

import re

from tests.support.providers import Call

LOAD = """\
import glob
import pandas as pd

sales = pd.concat(map(pd.read_csv, glob.glob("*.csv")))
"""
BEST = """\
totals = (sales.units * sales.price).groupby(sales.region).sum().rename("revenue")
print(f"best {totals.idxmax()} {totals.max():.2f}")
"""
SAVE = """\
import matplotlib.pyplot as plt

totals.to_excel("revenue.xlsx")
totals.plot.bar().figure.savefig("revenue.png")
plt.close()
"""
UNITS = 'print("units", sales.units.sum())'


def from_result(pattern, answer):
    return lambda seen: re.search(pattern, seen.results[-1]).expand(answer)


TURNS = [
    Call("run_python", {"code": LOAD + BEST}),
    from_result(r"best (\w+) ([\d.]+)", r"\1 had the most revenue: \2."),
    Call("run_python", {"code": SAVE}),
    "I saved the totals and the chart.",
    Call("run_python", {"code": LOAD + UNITS}),
    from_result(r"units (\d+)", r"You sold \1 units."),
]
