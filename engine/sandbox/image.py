"""`replica build-image`: the research image, from the Dockerfile beside this file."""

import io
import sys
import tarfile
from pathlib import Path

import aiodocker
import aiohttp
import anyio

from engine.sandbox.docker import connect
from events.errors import Stopped

DOCKERFILE = Path(__file__).with_name("Dockerfile")


def build_image(name: str, cpu: bool) -> None:
    """Docker's progress goes to standard error."""
    anyio.run(_build, name, cpu)


async def _build(name: str, cpu: bool) -> None:
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        archive.add(DOCKERFILE, "Dockerfile")
    context.seek(0)
    variant = {"VARIANT": "cpu" if cpu else "cuda"}
    async with connect() as docker:
        try:
            is_built = False
            async for step in docker.images.build(
                fileobj=context, encoding="identity", tag=name, buildargs=variant, forcerm=True, stream=True
            ):
                print(step.get("stream", ""), end="", file=sys.stderr, flush=True)
                is_built |= "aux" in step  # which holds the image's id
            if not is_built:  # aiodocker ends the steps without a word when the connection breaks
                raise aiohttp.ClientError("Docker hung up")
        except (aiodocker.DockerError, aiohttp.ClientError) as error:
            raise Stopped(
                f"The image {name!r} was not built ({error}). Docker must reach its registry, Debian's, PyPI "
                "and npm; the same command goes on from the last step that worked."
            ) from None
