"""Reading the images of a request, and refusing those that the provider would."""

import base64
import io

from PIL import Image

from tests.support.providers._dialect import require

_MEDIA_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}
_FROM_URL_SAFE = str.maketrans("-_", "+/")  # providers differ in the alphabet


def read_image(media_type, encoded, max_bytes):
    require(media_type in _MEDIA_TYPES, f"unsupported image type {media_type}")
    require(len(encoded) <= max_bytes, "image exceeds the maximum size")
    try:
        image = Image.open(io.BytesIO(base64.b64decode(encoded.translate(_FROM_URL_SAFE))))
        image.load()
    except (OSError, ValueError):
        image = None
    require(image, "could not process image")
    require(image.get_format_mimetype() == media_type, "image does not match its media type")
    return image


def read_data_url(url):
    head, _, encoded = url.partition(";base64,")
    return read_image(head.removeprefix("data:"), encoded, 20 * 10**6)
