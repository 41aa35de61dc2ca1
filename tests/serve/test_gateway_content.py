"""Documents and images reach each provider as they were sent. The model's turns are scripted."""

import base64
import io
import json
import re

import PIL.Image
import pytest

from tests.support.gateway import ASK, continued, gateway_to, result, scripted_model, tool, uses
from tests.support.providers import Call


def image(colour):
    PIL.Image.new("RGB", (8, 8), colour).save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def document(title, data):
    source = {"type": "text", "media_type": "text/plain", "data": data}
    return {"type": "document", "source": source, "title": title, "context": f"{title}-context"}


CONTENT = [
    {"type": "text", "text": "BEFORE"},
    image("red"),
    image("blue"),
    {"type": "text", "text": "AFTER"},
    image("green"),
    document("LEASE", "RENT </document>"),
    document("DEED", "LAND"),
]
DOCUMENTS = "LEASE LEASE-context RENT </document> DEED DEED-context LAND </document>"


def landmarks(request):
    pattern = r"BEFORE|AFTER|(?:LEASE|DEED)(?:-context)?|RENT|LAND|</document>|iVBOR|\[image \d"
    return " ".join(re.findall(pattern, json.dumps(request.body))).replace("iVBOR", "png")


@pytest.mark.slow
def test_content_keeps_its_titles_boundaries_and_order(provider, tmp_path):
    in_order, tools = f"BEFORE png png AFTER png {DOCUMENTS}", [tool("look", ["direct"])]
    marked = f"BEFORE [image 1 [image 2 AFTER [image 3 {DOCUMENTS}"
    marked += " [image 1 png [image 2 png [image 3 png"
    with scripted_model(provider) as model, gateway_to(model, tmp_path) as gateway:
        model.says("Seen.", Call("look", {}), "Seen.")
        gateway.create(tools=tools, messages=[{"role": "user", "content": CONTENT}])
        asked = gateway.create(tools=tools)
        gateway.create(tools=tools, **continued(ASK, asked, [result(uses(asked)[0], CONTENT)]))
        assert landmarks(model.requests[0]) == in_order
        assert landmarks(model.requests[2]) in (in_order, marked)
