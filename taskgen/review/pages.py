"""The review's routes."""

import functools
from pathlib import Path
from typing import Literal

import msgspec

from events.errors import BadInput
from projections.web.routes import (
    NotFound,
    Request,
    Response,
    Site,
    json_response,
    redirect,
    untrusted_file,
    url,
)
from taskgen.box import Box
from taskgen.review.desk import Desk


class Change(msgspec.Struct, forbid_unknown_fields=True):
    decision: Literal["accepted", "rejected"] | None = None
    caption: str | None = None
    box: Box | None = None


def review_site(desk: Desk) -> Site:
    site = Site(Path(__file__).parent)

    @functools.lru_cache(32)
    def page_of(paper: Path, number: int, _changed: int) -> tuple[bytes, Box]:
        return desk.page(paper, number)

    def shown(paper: Path, number: int | None) -> tuple[bytes, Box]:
        return page_of(paper, number or 1, paper.stat().st_mtime_ns)

    def start(_: Request) -> Response:
        waiting = [task_id for task_id, state in desk.states.items() if state == "waiting"]
        return redirect(url("tasks", waiting[0]) if waiting else url("tasks"))

    def overview(_: Request) -> Response:
        return site.page("tasks.html", states=desk.states)

    def one(_: Request, task_id: str) -> Response:
        task, states = desk.task(task_id), desk.states
        ids = [name for name, state in states.items() if state != "broken"]
        at, original = ids.index(task_id), desk.original(task)
        previous, following = url("tasks", *ids[max(at - 1, 0) : at]), url("tasks", *ids[at + 1 : at + 2])
        size = shown(original, task.info.page)[1] if original else None
        return site.page(
            "task.html", task=task, states=states, previous=previous, following=following, size=size
        )

    def image(_: Request, task_id: str, name: str) -> Response:
        task = desk.task(task_id)
        if name in ("gold.png", "paper.pdf"):
            return untrusted_file((task.folder / name).read_bytes(), name)
        papers = {"original.png": desk.original(task), "redacted.png": task.folder / "paper.pdf"}
        if paper := papers.get(name):
            return untrusted_file(shown(paper, task.info.page)[0], name)
        raise NotFound("There is no such file.")

    def change(request: Request, task_id: str) -> Response:
        try:
            wanted = msgspec.json.decode(request.body, type=Change)
            if wanted.caption is not None:
                desk.fix_caption(desk.task(task_id), wanted.caption)
            if wanted.box:
                desk.move_box(desk.task(task_id), wanted.box.rounded())
            if wanted.decision:
                desk.decide(desk.task(task_id), wanted.decision)
        except (BadInput, msgspec.DecodeError, UnicodeDecodeError) as problem:
            return json_response({"error": str(problem)}, 400)
        return json_response({})

    site.get("/", start)
    site.get("/tasks", overview)
    site.get("/tasks/{task_id}", one)
    site.get("/tasks/{task_id}/{name}", image)
    site.post("/tasks/{task_id}", change)
    return site
