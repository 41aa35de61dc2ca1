"""The scripted turns of docs/guides/models.md."""

import json

from tests.support.providers import Call


def name_the_lowest(seen):
    stock = json.loads(seen.results[-1])
    item = min(stock, key=stock.get)
    return f"{item.capitalize()} are running low: {stock[item]} are left."


TURNS = [Call("get_stock"), name_the_lowest]
