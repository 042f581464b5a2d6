"""Images cut to what every provider takes."""

import io
import threading
import warnings

import anyio.to_thread

from events.log.seam import Log

LONGEST_SIDE = 1568
MOST_BYTES = 1_500_000
_DECODING = threading.Semaphore(2)  # one large image takes hundreds of megabytes


class NotAnImage(Exception):
    """Its message says why, for a model to read."""


def fit(data: bytes) -> bytes:
    """A PNG of bounded size, on white."""
    from PIL import Image, UnidentifiedImageError

    try:
        with _DECODING, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            source = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")).convert("RGBA")
            source.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    except UnidentifiedImageError:
        raise NotAnImage("it is no PNG, JPEG, GIF or WebP image") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise NotAnImage(str(error).rstrip(".")) from None
    image = Image.alpha_composite(Image.new("RGBA", source.size, "white"), source).convert("RGB")
    while True:
        image.save(png := io.BytesIO(), "PNG")
        if png.tell() <= MOST_BYTES:
            return png.getvalue()
        image.thumbnail((max(image.size) * 3 // 4,) * 2)


async def store_fitted(log: Log, data: bytes) -> str:
    return await anyio.to_thread.run_sync(lambda: log.blobs.put(fit(data)))
