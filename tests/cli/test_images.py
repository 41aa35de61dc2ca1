from pathlib import Path

from tests.support.providers import Call
from tests.workspace.test_vision import picture


def test_an_image_is_given_by_a_flag(enactor, serve):
    Path("é 1.png").write_bytes(picture())
    fake = serve(Call("run_python", {"code": "final_answer(images[0].width)"}))
    assert enactor("run", "Look.", "--image", "é 1.png", *fake.flags).out == "40\n"
    assert [image.size for image in fake.requests[0].conversation.images] == [(40, 20)]
    done = enactor("run", "Look.", "--image", "no.png", *fake.flags)
    assert done.status == 2
    assert "no.png' cannot be read" in done.err
