#!/usr/bin/env python3
"""Replica: train and evaluate AI scientists on replicating research, with every step in an auditable log."""

# Each command imports what it needs when it runs, which keeps `--help` and `sql` quick.

import argparse
import gc
import io
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from events.errors import BadInput, Stopped

if TYPE_CHECKING:
    from events.settings import ModelSettings

Args = argparse.Namespace
Option = tuple[tuple[str, ...], dict[str, Any]]
Command = Callable[[Args], int | None]
COMMANDS: dict[str, tuple[Command, tuple[Option, ...]]] = {}
GROUPS = {"tasks": "Make, inspect, verify, vary and size tasks.", "study": "Blind rankings by people."}


def command(name: str, *options: Option) -> Callable[[Command], Command]:
    def register(function: Command) -> Command:
        COMMANDS[name] = function, options
        return function

    return register


def option(name: str, help: str, **details: Any) -> Option:
    return (name,), {"help": help, **details}


def path(name: str, help: str, **details: Any) -> Option:
    return option(name, help, type=Path, **details)


def formats(*names: str) -> Option:
    return option("--format", "how to print the result", choices=names, default=names[0])


def count(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


RUN = path("run", "a run folder", metavar="RUN")
RUNS = path("runs", "run folders", metavar="RUN", nargs="+")
TASKS = path("tasks", "a folder of task folders", metavar="DIR")
OUT = path("--out", "where the result goes", required=True)
SET = option("--set", "change a setting", action="append", default=[], metavar="KEY=VALUE")
PORT = option("--port", "on loopback; 0 picks a free one", type=count, default=8400)
SEED = option("--seed", "of what is drawn at random", type=int, default=0)
LIMIT = option("--limit", "the most rollouts to work on", type=count)
SERVER = (
    option("--base-url", "the model's server"),
    option("--key-variable", "holds that server's key; left out: the provider's usual one", metavar="NAME"),
)
MODEL = option("--model", "PROVIDER/NAME")
NEEDED_MODEL = option("--model", "PROVIDER/NAME", required=True)


def show(text: str) -> None:
    from projections.terminal import printable

    print(printable(text))


def model_of(args: Args) -> "ModelSettings":
    from engine.tables import convert
    from events.settings import ModelSettings

    table = {name: getattr(args, name) for name in ("model", "base_url", "key_variable")}
    return convert(table, ModelSettings, "--model and its server")


@command(
    "run",
    path("config", "a TOML file; left out: the quick start", metavar="CONFIG", nargs="?"),
    path("--out", "the run folder; left out: runs/ and the configuration's name", metavar="RUN"),
    SET,
    option("--dry-run", "check everything, and print what would be run", action="store_true"),
)
def run(args: Args) -> int:
    """Roll out, judge and, with a [train] table, train. The same command resumes an unfinished run."""
    from engine import quickstart
    from engine.config import load_settings
    from engine.run import Run
    from events.log.reader import Reader
    from projections.status import describe, status

    folder = args.out or Path("runs", args.config.stem if args.config else "quickstart")
    settings = (
        load_settings(args.config, args.set)
        if args.config
        else quickstart.settings(folder, args.set, args.dry_run)
    )
    planned = Run(settings, folder)
    if args.dry_run:
        from engine.forecast import forecast

        show(forecast(planned))
        return 0
    planned.go()
    facts = status(Reader(folder), live=False)
    program, name = "python cli.py" if sys.argv[0].endswith(".py") else "replica", shlex.quote(str(folder))
    show(f"{describe(facts)}\n\nNext:")
    for hint in (
        f"view {name}",
        f'sql {name} "SELECT * FROM rollouts"',
        f"audit {name} --head {facts['head']}",
    ):
        show(f"  {program} {hint}")
    return int(facts["unscored"] > 0 and not facts["scored"])


@command("examples", path("--out", "a new folder; left out: examples", default="examples"))
def examples(args: Args) -> None:
    """Copy out the example configurations, to run or to start from."""
    from engine.examples import copy_examples

    show(copy_examples(args.out))


@command("status", RUN, formats("text", "json"))
def status(args: Args) -> None:
    """Progress, rewards, failures, tokens and cost."""
    from events.log.reader import Reader
    from projections.status import describe, status
    from projections.terminal import as_json

    reader = Reader(args.run)
    show((as_json if args.format == "json" else describe)(status(reader, reader.is_live())))


@command(
    "sql", RUN, option("query", "one SELECT statement", metavar="QUERY"), formats("table", "csv", "json")
)
def sql(args: Args) -> None:
    """Read-only SQL, also while the run is going."""
    from events.log.reader import Reader
    from projections.terminal import render

    print(render(Reader(args.run).query(args.query), args.format))


@command("replay", RUN, option("rollout", "a rollout's id", metavar="ROLLOUT", nargs="?"))
def replay(args: Args) -> None:
    """The run's timeline, or one rollout's transcript."""
    from events.log.reader import Reader
    from projections.replay import timeline, transcript

    reader = Reader(args.run)
    for line in transcript(reader, args.rollout) if args.rollout else timeline(reader):
        show(line)


@command(
    "audit",
    RUN,
    option("--head", "a head hash noted earlier", metavar="HASH"),
    option("--retrain", "also take each gradient step again", action="store_true"),
    formats("text", "json"),
)
def audit(args: Args) -> int:
    """Check the chain and the blobs, and recompute every derived value."""
    from events.log.reader import Reader
    from projections.audit import audit, describe
    from projections.terminal import as_json

    reader = Reader(args.run)
    result = audit(reader, args.head, retrained=args.retrain)
    if args.retrain and result.ok:
        from trainer.retrain import retrain

        retrain(reader, result)
    show((as_json if args.format == "json" else describe)(result))
    return int(not result.ok)


@command("rejudge", RUN, option("--name", "of the new judge", required=True), SET)
def rejudge(args: Args) -> int:
    """Score stored rollouts again with another judge or rubric writer, beside the first scores."""
    from engine.judge.rejudge import rejudge
    from projections.terminal import as_table

    judges = rejudge(args.run, args.name, args.set)
    print(as_table(judges))
    return int(not any(row["judge"] == args.name and row["draws"] for row in judges.dicts()))


@command(
    "report",
    RUNS,
    OUT,
    option("--cutoff", "the last year that the models know", type=count, metavar="YEAR"),
    SEED,
)
def report(args: Args) -> None:
    """An offline page, figure files and report.json."""
    from projections.analysis.report import write_report

    show(write_report(args.runs, args.out, cutoff=args.cutoff, seed=args.seed))


@command("view", RUNS, PORT)
def view(args: Args) -> None:
    """The web viewer, on loopback."""
    from projections.web.viewer import view

    view(args.runs, args.port)


@command(
    "export",
    RUN,
    option(
        "--what",
        "to export",
        required=True,
        choices=("adapter", "trajectories", "workspace", "parquet", "run"),
    ),
    OUT,
    option("--rollout", "whose workspace; left out: all", metavar="ID"),
    option("--step", "whose adapter; left out: the last", type=count),
)
def export(args: Args) -> None:
    """Take results to other tools."""
    from projections.export import export

    show(export(args.run, args.what, args.out, rollout=args.rollout, step=args.step))


@command(
    "tasks make",
    path("sources", "PDFs, or folders of them", metavar="PDF_OR_DIR", nargs="+"),
    OUT,
    MODEL,
    *SERVER,
    path("--papers", "a table of each paper's year, topic and split", metavar="CSV"),
)
def tasks_make(args: Args) -> int:
    """Papers to tasks. With no model it works from the page layout."""
    from taskgen.make import make_tasks

    return make_tasks(args.sources, args.out, model_of(args) if args.model else None, args.papers)


@command("tasks review", TASKS, PORT)
def tasks_review(args: Args) -> int:
    """Accept, reject and mend tasks in the browser."""
    from taskgen.review import review_tasks

    return review_tasks(args.tasks, args.port)


@command("tasks check", TASKS)
def tasks_check(args: Args) -> int:
    """Verify a folder of tasks."""
    from taskgen.check import check_tasks

    return check_tasks(args.tasks)


@command(
    "tasks imagine",
    TASKS,
    OUT,
    NEEDED_MODEL,
    *SERVER,
    option("--only", "a task id or pattern", action="append", default=[]),
    option(
        "--kind", "other data, or another claim; left out: both", action="append", choices=("data", "claim")
    ),
)
def tasks_imagine(args: Args) -> int:
    """Variants of tasks whose results no paper has."""
    from taskgen.imagine import imagine_tasks

    return imagine_tasks(args.tasks, args.out, model_of(args), args.only, args.kind or ["data", "claim"])


@command(
    "tasks estimate",
    TASKS,
    OUT,
    NEEDED_MODEL,
    *SERVER,
    option("--max-hours", "of a task that is kept", type=float, default=8),
    option("--max-gpus", "of a task that is kept", type=count, default=8),
)
def tasks_estimate(args: Args) -> int:
    """Size tasks at full scale, and keep those within a cap."""
    from taskgen.estimate import estimate_tasks

    return estimate_tasks(args.tasks, args.out, model_of(args), args.max_hours, args.max_gpus)


STUDY = path("study", "a study folder", metavar="STUDY")


@command(
    "study create",
    RUNS,
    OUT,
    option(
        "--rule", "how rollouts are chosen", choices=("random", "disagreement", "margin"), default="random"
    ),
    option("--raters", "how many private links", type=count, default=3),
    option("--items", "the most rankings for each rater", type=count, default=10),
    option("--size", "rollouts in each ranking", type=int, choices=(3, 6), default=3),
    option("--judge", "a judge that the rule compares; give it twice", action="append", default=[]),
    option("--agent", "the agent whose margin counts"),
    option("--split", "left out: the test split, or all tasks where there is none"),
    SEED,
)
def study_create(args: Args) -> None:
    """Choose the rollouts, and make a link for each rater."""
    from engine.experiments.study import create_study

    design = {
        name: getattr(args, name) for name in ("rule", "raters", "items", "size", "agent", "split", "seed")
    }
    show(create_study(args.runs, args.out, judges=args.judge, **design))


@command("study serve", STUDY, PORT, option("--public-url", "where raters reach it, through your own proxy"))
def study_serve(args: Args) -> None:
    """Collect the raters' answers."""
    from engine.experiments.study import serve_study

    serve_study(args.study, args.port, args.public_url)


@command("study analyze", STUDY, formats("text", "json"))
def study_analyze(args: Args) -> None:
    """Agreement and preference, and what the selection rule lets them show."""
    from engine.experiments.study import analyze_study

    show(analyze_study(args.study, args.format))


@command("cheats", RUN, SET, LIMIT, formats("text", "json"))
def cheats(args: Args) -> None:
    """Try known cheats on the judge."""
    from engine.experiments.cheats import cheats

    show(cheats(args.run, args.set, args.limit, args.format))


@command("insights", RUN, OUT, SET, LIMIT, option("--rollout", "left out: all", action="append", default=[]))
def insights(args: Args) -> None:
    """Judge each committed version of a plot, and chart the scores against time."""
    from engine.experiments.insights import insights

    show(insights(args.run, args.out, args.set, args.limit, args.rollout))


@command(
    "optimize-prompt",
    path("config", "an evaluation's TOML file", metavar="CONFIG"),
    OUT,
    SET,
    MODEL,
    *SERVER,
    option("--generations", "of rollouts and rewrites", type=count, default=24),
    option("--tasks-per-generation", "training tasks in each", type=count, default=10),
)
def optimize_prompt(args: Args) -> None:
    """Have a model rewrite the agent's prompt from the judge's feedback."""
    from engine.config import load_settings
    from engine.experiments.optimize import optimize_prompt

    settings, writer = load_settings(args.config, args.set), model_of(args) if args.model else None
    show(optimize_prompt(settings, args.out, writer, args.generations, args.tasks_per_generation))


@command("doctor", path("config", "check for this TOML file", metavar="CONFIG", nargs="?"), SET)
def doctor(args: Args) -> int:
    """Check the machine: sandbox, image, GPUs, coding agents and keys."""
    from engine.config import load_settings
    from engine.doctor import doctor

    ok, text = doctor(load_settings(args.config, args.set) if args.config else None)
    show(text)
    return int(not ok)


@command(
    "build-image",
    option("--name", "of the image", default="replica-sandbox"),
    option("--cpu", "the small variant, without CUDA", action="store_true"),
)
def build_image(args: Args) -> None:
    """Build the Docker image that sandboxes run."""
    from engine.sandbox.image import build_image

    build_image(args.name, args.cpu)


@command(
    "serve",
    path("config", "a TOML file with a vllm/ agent", metavar="CONFIG"),
    SET,
    option("--dry-run", "print the command", action="store_true"),
    option("--vllm-args", "more of vLLM's own flags, in quotes", default="", metavar="FLAGS"),
)
def serve(args: Args) -> None:
    """Start vLLM with the flags that a configuration needs."""
    from engine.config import load_settings
    from engine.models.vllm_server import serve

    serve(load_settings(args.config, args.set), shlex.split(args.vllm_args), args.dry_run)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="replica", description=__doc__)
    levels = {"": top.add_subparsers(required=True, metavar="COMMAND")}
    for name, (function, options) in COMMANDS.items():
        group, _, leaf = name.rpartition(" ")
        if group not in levels:
            levels[group] = (
                levels[""]
                .add_parser(group, help=GROUPS[group])
                .add_subparsers(required=True, metavar="COMMAND")
            )
        own = levels[group].add_parser(leaf, help=function.__doc__, description=function.__doc__)
        own.set_defaults(function=function)
        for names, details in options:
            own.add_argument(*names, **details)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    # Events and conversations are many, long-lived and free of cycles: frequent collections only cost time.
    gc.set_threshold(20_000, 20, 100)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack some of the characters in a run
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return args.function(args) or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except ModuleNotFoundError as error:
        return fail(f"{sys.executable} has no `{error.name}`. Install Replica as its README says.", 2)
    except (BadInput, Stopped, OSError) as error:
        return fail(str(error), 1 if isinstance(error, Stopped) else 2)
    except KeyboardInterrupt:
        return fail("Interrupted.", 1)


def fail(message: str, exit_status: int) -> int:
    print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message), file=sys.stderr)
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
