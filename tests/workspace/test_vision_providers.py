"""Images and sources through each provider's SDK. The fakes' turns are scripted."""

import contextlib
import runpy
from pathlib import Path

import pytest

from enactor import Agent, tool
from enactor.models import Image, Reply, UserMessage
from enactor.models._adapter.history import within_limits
from tests.agent.kit import block, last_result, python
from tests.support.providers import PROVIDERS, Call, FakeProvider, HttpError
from tests.workspace.test_vision import picture

each_provider = pytest.mark.parametrize("provider", PROVIDERS)


@pytest.fixture
def serve(monkeypatch):
    with contextlib.ExitStack() as stack:

        def serve(provider, *turns):
            fake = stack.enter_context(FakeProvider(provider, turns))
            fake.install(monkeypatch)
            return fake

        yield serve


def run(fake, given=(), tools=(), **options):
    with Agent(fake.model, tools, base_url=fake.base_url, **options) as agent:
        done = agent.run("Look.", given)
    assert (done.error, fake.refusals) == (None, [])
    return done


def sizes(fake):
    return sorted(image.size for image in fake.requests[-1].conversation.images)


@tool(effect="read")
def look_up() -> list:
    """Sources, a remark and an image."""
    source = {"type": "search_result", "source": "kb://1", "title": "Torque", "content": "9 Nm."}
    return [source, {"type": "text", "text": "One match."}, picture((5, 5))]


@each_provider
def test_images_from_the_task_from_code_and_from_a_failure(serve, provider):
    crop = "show(images[0].crop((0, 0, {0}, {0})))"
    fake = serve(provider, [python(crop.format(1) + "; 1/0"), python(crop.format(2))], "Seen.")
    run(fake, [picture((9000, 90))])
    assert sizes(fake) == [(1, 1), (2, 2), (1568, 16)]
    assert "[Image 1: 2x2]" in fake.requests[-1].conversation.results[1]


@each_provider
def test_images_from_text_actions(serve, provider):
    fake = serve(provider, block("show(images[0])") * 2, "Seen.")
    run(fake, [picture()], text_actions=True)
    assert sizes(fake) == [(40, 20)] * 3


@each_provider
def test_sources_are_native_or_text(serve, provider):
    fake = serve(provider, Call("look_up"), last_result)
    answer = run(fake, tools=[look_up]).answer
    assert "9 Nm." in answer
    assert "One match." in answer
    assert sizes(fake) == [(5, 5)]
    if provider == "anthropic":
        assert fake.requests[-1].conversation.sources[0] == ("kb://1", "Torque")
    else:
        assert "[Source: Torque (kb://1)]" in answer


def test_a_long_run_stays_within_the_count(serve):
    fake = serve("anthropic", *[python("for _ in range(10): show(images[0])")] * 11, "Seen.")
    run(fake, [picture()])
    seen = fake.requests[-1].conversation
    assert "10 image(s) left out" in seen.results[0]
    assert "left out" not in seen.results[-1] + seen.prompts[0]


def test_a_long_run_stays_within_the_bytes():
    turn = UserMessage("Look.", [Image(bytes(600_000), "image/png", 1, 1)] * 5)
    sent = within_limits([turn, *[Reply("More."), turn] * 9], "gemini")[::2]
    assert sum(len(message.images) for message in sent) * 800_000 < 20 * 10**6
    assert sent[0] == sent[-1] == turn


def test_a_model_without_vision_is_told_what_it_missed(serve):
    refusal = HttpError(400, "image input is not supported by this model")
    fake = serve("local", python(f"show({picture()!r})"), refusal, last_result)
    assert "this model takes no images" in run(fake).answer
    fake = serve("local", refusal)
    with Agent(fake.model, base_url=fake.base_url) as agent:
        assert "image input is not supported" in agent.run("Look.", [picture()]).error


CROP = """
from PIL import ImageChops, ImageDraw, Image
def where(image, colour):
    apart = ImageChops.difference(image, Image.new("RGB", image.size, colour))
    return apart.convert("L").point(lambda value: 255 * (value == 0))
tray = images[0].crop(where(images[0], "lightgrey").getbbox())
show(tray)
"""
MARK = """
brass, marked, count = where(tray, "goldenrod"), tray.copy(), 0
while (at := brass.tobytes().find(255)) >= 0:
    y, x = divmod(at, brass.width)
    ImageDraw.floodfill(brass, (x, y), 0)
    count += 1
    ImageDraw.Draw(marked).text((x, y - 12), str(count), fill="red")
show(marked)
"""


def test_the_example_counts_from_the_pixels(serve, monkeypatch, capsys):
    fake = serve("anthropic", python(CROP), python(MARK), python("final_answer(count)"))
    monkeypatch.setattr("sys.argv", ["count_parts.py", fake.model, fake.base_url])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/count_parts.py"), run_name="__main__")
    assert capsys.readouterr().out == "23\n"
    _, tray, marked = fake.requests[-1].conversation.images
    assert tray.size == marked.size == (801, 601)
    assert tray.tobytes() != marked.tobytes()
