"""Turns the pictures that scripts hold into the URLs that the engine reads."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from relight.exceptions import ValidationError

# PNG holds these as they are, with their transparency.
PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}


def _file_of(picture: Any) -> bytes:
    if isinstance(picture, bytes | bytearray | memoryview):
        return bytes(picture)
    if not hasattr(picture, "getexif"):
        picture = _from_array(picture)
    file = io.BytesIO()
    plain = picture if picture.mode in PNG_MODES else picture.convert("RGB")
    plain.save(file, "PNG", compress_level=1, exif=picture.getexif())
    return file.getvalue()


def _from_array(array: Any) -> Any:
    """NumPy's or PyTorch's, with the colours last or first."""
    if not str(getattr(array, "dtype", "")).endswith("uint8"):
        raise ValidationError(
            "A picture must be a Pillow image, an array of uint8, a file's bytes or a URL, and "
            f"this is a {type(array).__name__}. Embeddings are not supported.",
            "multi_modal_data",
        )
    from PIL import Image  # Only those who pass arrays need Pillow.

    pixels = array.numpy() if hasattr(array, "numpy") else array
    if pixels.ndim == 3 and pixels.shape[-1] not in (3, 4):
        pixels = pixels.transpose(1, 2, 0)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _url_of(picture: Any) -> str:
    if isinstance(picture, str):
        return picture
    return "data:;base64," + base64.b64encode(_file_of(picture)).decode()


def picture_urls(multi_modal_data: Mapping[str, Any]) -> list[str]:
    for medium in multi_modal_data.keys() - {"image"}:
        raise ValidationError(f"'{medium}' in multi_modal_data is not supported.", medium)
    given = multi_modal_data.get("image")
    if given is None:
        return []
    return [_url_of(each) for each in (given if isinstance(given, list | tuple) else [given])]


def _as_sent(part: Any) -> Any:
    if isinstance(part, Mapping) and "image_pil" in part:
        return {"type": "image_url", "image_url": {"url": _url_of(part["image_pil"])}}
    return part


def with_picture_urls(messages: Any) -> Any:
    """Replaces vLLM's `image_pil` parts. What is malformed is left for the engine to refuse."""
    if isinstance(messages, str) or not isinstance(messages, Sequence):
        return messages
    return [
        {**message, "content": [_as_sent(part) for part in message["content"]]}
        if isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple)
        else message
        for message in messages
    ]
