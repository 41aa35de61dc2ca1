"""Pictures that come with the task, and pictures that a tool returns."""

import io

from PIL import Image, ImageDraw, ImageFont

from enactor.evals._builtin.scenario import NUMBER, Scenario, look_up, words
from enactor.evals._task import Task
from enactor.tools import Tool, tool

_COLOURS = words("red green blue yellow purple orange black")
_CELL = 80  # pixels


class Pictures(Scenario):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        ids = [f"P{number}" for number in sorted(self.random.sample(range(100, 1000), 6))]
        self.colours = dict(zip(ids, self.random.sample(_COLOURS, 6), strict=True))
        self.labels = dict(zip(ids, self.random.sample(range(1000, 10_000), 6), strict=True))
        self.weights = dict(zip(ids, self.random.sample(range(100, 1000), 6), strict=True))
        self.shelves = dict(zip(ids, self.random.sample(range(1, 40), 6), strict=True))

    @tool(effect="read")
    def list_parcels(self) -> list[str]:
        """The ids of all parcels."""
        return list(self.colours)

    @tool(effect="read")
    def get_photo(self, parcel_id: str) -> bytes:
        """A photo of a parcel, as a PNG image.

        Args:
            parcel_id: The parcel's id.
        """
        colour = look_up(self.colours, parcel_id, "parcel")
        return _parcel(colour, look_up(self.labels, parcel_id, "parcel"))

    @tool(effect="read")
    def get_weight(self, parcel_id: str) -> int:
        """A parcel's weight in grams.

        Args:
            parcel_id: The parcel's id.
        """
        return look_up(self.weights, parcel_id, "parcel")

    @tool(effect="read")
    def get_shelf(self, parcel_id: str) -> int:
        """The number of the shelf that a parcel is on.

        Args:
            parcel_id: The parcel's id.
        """
        return look_up(self.shelves, parcel_id, "parcel")

    def tools(self) -> list[Tool]:
        return [self.list_parcels, self.get_photo, self.get_weight, self.get_shelf]

    def tasks(self) -> list[Task]:
        random = self.random
        labelled, weighed = random.sample(list(self.colours), 2)
        counted, *others = random.sample(_COLOURS, 3)
        count = random.randint(3, 11)
        dots = random.sample([counted] * count + random.choices(others, k=24 - count), 24)
        bars = dict(zip(random.sample(_COLOURS, 7), random.sample(range(1, 10), 7), strict=True))
        return [
            self.task(
                "images-count",
                "images",
                f"How many {counted} circles are in the image? {NUMBER}",
                count,
                [],
                images=[_dots(dots)],
            ),
            self.task(
                "images-chart",
                "images",
                "What colour is the second tallest bar in the image? Answer with one word.",
                sorted(bars, key=bars.__getitem__)[-2],
                [],
                images=[_chart(bars)],
            ),
            self.task(
                "images-label",
                "images",
                f"Look at the photo of parcel {labelled}. Which number is on its label? {NUMBER}",
                self.labels[labelled],
                [self.get_photo],
            ),
            self.task(
                "images-parcel",
                "images",
                f"One parcel is {self.colours[weighed]} in its photo. How many grams does it "
                f"weigh? {NUMBER}",
                self.weights[weighed],
                [self.list_parcels, self.get_photo, self.get_weight],
            ),
        ]


def _dots(colours: list[str]) -> bytes:
    image = Image.new("RGB", (6 * _CELL, 4 * _CELL), "white")
    for place, colour in enumerate(colours):
        x, y = place % 6 * _CELL, place // 6 * _CELL
        ImageDraw.Draw(image).ellipse((x + 15, y + 15, x + 65, y + 65), colour)
    return _png(image)


def _chart(heights: dict[str, int]) -> bytes:
    image = Image.new("RGB", (len(heights) * _CELL, 320), "white")
    for place, (colour, height) in enumerate(heights.items()):
        x = place * _CELL
        ImageDraw.Draw(image).rectangle((x + 15, 300 - 30 * height, x + 65, 300), colour)
    return _png(image)


def _parcel(colour: str, label: int) -> bytes:
    image = Image.new("RGB", (320, 240), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(48)
    draw.rectangle((20, 20, 300, 220), colour)
    draw.rectangle((70, 80, 250, 160), "white")
    for place, digit in enumerate(str(label)):
        draw.text((100 + 40 * place, 120), digit, "black", font, anchor="mm")
    return _png(image)


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()
