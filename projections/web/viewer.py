"""`replica view`: the routes to each run's pages."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from events.errors import BadInput, Stopped
from projections.terminal import printable
from projections.web.formats import FILTERS
from projections.web.pages import log, overview, rollout, steps, tables, workspace
from projections.web.routes import NotFound, Request, Response, Site, redirect, url
from projections.web.server import serve
from projections.web.watched import Visit, Watched

_PAGES: dict[str, Callable[..., Response]] = {
    "": overview.overview,
    "/head": overview.head,
    "/tasks": tables.tasks,
    "/rollouts": tables.rollouts,
    "/rollouts/{rollout_id}": rollout.rollout,
    "/rollouts/{rollout_id}/files": workspace.files,
    "/rollouts/{rollout_id}/commits": workspace.commits,
    "/rollouts/{rollout_id}/objects/{sha}": workspace.committed_file,
    "/groups/{group}": rollout.group,
    "/steps": steps.steps,
    "/steps/{step}": steps.step,
    "/events": log.events,
    "/events/{seq}": log.event,
    "/sql": log.sql,
    "/csv": log.csv,
    "/blobs/{digest}": workspace.blob,
}


def watch(folders: Sequence[Path]) -> dict[str, Watched]:
    """Each run under its folder's name, so that a link works for whoever has a copy."""
    runs: dict[str, Watched] = {}
    for folder in {folder.resolve(): folder for folder in folders}.values():
        stem = folder.resolve().name.encode(errors="replace").decode()
        names = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
        name = next(name for name in names if name not in runs)
        runs[name] = Watched(name, folder)
        if not runs[name].index().start and not runs[name].reader.is_live():
            raise BadInput(f"The log in {folder} holds no run. Name a folder that `run` made.")
    return runs


def viewer(runs: Mapping[str, Watched]) -> Site:
    site = Site()
    site.templates.filters.update(FILTERS)
    # Control characters are spelled out, so that a right-to-left mark cannot disguise a command.
    site.templates.finalize = lambda value: printable(value) if type(value) is str else value

    def of_run(page: Callable[..., Response], request: Request, run: str, **parts: str) -> Response:
        if run not in runs:
            raise NotFound(f"No run named {run} is open here. These are: {', '.join(runs)}.")
        return page(Visit(site, runs[run], request), **parts)

    def home(request: Request) -> Response:
        if len(runs) == 1:
            return redirect(url("runs", *runs))
        indexes = [(run, run.index()) for run in runs.values()]
        return site.page("runs.html", runs=[(run, index, overview.summary(index)) for run, index in indexes])

    site.get("/", home)
    for path, page in _PAGES.items():
        site.get("/runs/{run}" + path, functools.partial(of_run, page))
    return site


def view(folders: Sequence[Path], port: int) -> None:
    runs = watch(folders)
    site = viewer(runs)
    for name in site.templates.list_templates():
        site.templates.get_template(name)
    threading.Thread(target=_keep_up, args=(runs,), name="keep-up", daemon=True).start()
    serve(site, port)


def _keep_up(runs: Mapping[str, Watched]) -> None:
    """So that the first page after an hour away, or after the run's end, has little to read."""
    for tick in itertools.count(1):
        time.sleep(0.2)
        for run in runs.values():
            with contextlib.suppress(BadInput, Stopped, OSError):  # the next page will say so
                # A look costs a run that is going some of its time. With no writer, it is only a `stat`.
                if tick % 50 == 0 or not run.reader.is_live():
                    run.index()
