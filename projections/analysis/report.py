"""`replica report`: one offline page, its figures, and every number in report.json."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec

from events.errors import BadInput
from events.log.store import Table
from projections.analysis import statistics, style
from projections.analysis.figures import Figures, suffix
from projections.analysis.findings import Findings, find
from projections.analysis.runs import read_runs
from projections.analysis.statistics import Estimate
from projections.terminal import as_table, printable
from projections.web import routes

PAGE, NUMBERS = "index.html", "report.json"


class _Earlier(msgspec.Struct):
    survival_thresholds: list[float]
    files: list[str]


def write_report(folders: Sequence[Path], out: Path, *, cutoff: int | None = None, seed: int = 0) -> str:
    """Replaces an earlier report in `out`, and returns a summary for the terminal."""
    if seed < 0:
        raise BadInput(f"--seed is {seed}. Give a number that is not negative.")
    if cutoff is not None and not 1000 <= cutoff <= 9999:
        raise BadInput(f"--cutoff is {cutoff}. Give a year, such as 2024.")
    if out.exists() and not out.is_dir():
        raise BadInput(f"{out} is a file. Give --out a folder.")
    files: dict[str, bytes] = {}
    findings = find(read_runs(folders), cutoff, seed, files)
    with tempfile.TemporaryDirectory() as scratch:
        drawn = Figures(findings, Path(scratch)).drawn
        files |= {f"figures/{file.name}": file.read_bytes() for file in Path(scratch).iterdir()}
    files[PAGE] = _page(findings, drawn).encode()
    findings.files = sorted(files)
    _replace(out, {NUMBERS: msgspec.json.format(msgspec.json.encode(findings), indent=1), **files})
    return _summary(findings, out / PAGE)


def _replace(out: Path, files: dict[str, bytes]) -> None:
    """Only what an earlier report lists is overwritten or removed."""
    ours: set[str] = set()
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        ours = {NUMBERS, *msgspec.json.decode((out / NUMBERS).read_bytes(), type=_Earlier).files}
    for name in files:
        if name not in ours and (out / name).exists():
            raise BadInput(
                f"{out / name} exists and is no part of a report. Move it, or choose another --out."
            )
    for old in (*out.glob("figures/*"), *out.glob("plots/*")):
        if old.relative_to(out).as_posix() in ours:
            old.unlink()
    for name, content in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(content)


def _page(findings: Findings, drawn: list[str]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).with_name("page"), routes.HERE / "static"]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.globals |= {"drawn": drawn, "formats": style.FORMATS, "suffix": suffix}
    return templates.get_template("report.html").render(msgspec.structs.asdict(findings))


def _summary(findings: Findings, page: Path) -> str:
    rows: list[Sequence[object]] = [
        (
            name,
            statistics.spell(Estimate(agent.mean, agent.interval, papers=agent.papers)),
            "–" if agent.win_share is None else f"{agent.win_share:.0%}",
            *(agent.tasks, agent.rollouts, agent.unscored),
        )
        for name, agent in findings.agents.items()
    ]
    table = Table(("agent", "mean [95%]", "wins", "tasks", "rollouts", "unscored"), rows)
    return "\n\n".join(filter(None, (as_table(table), "\n".join(findings.notes), f"Open {page}")))
