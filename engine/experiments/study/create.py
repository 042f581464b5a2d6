"""`study create`: choose the rollouts, blind them, and invite the raters."""

import random
import secrets
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from engine.experiments.study import selection
from engine.experiments.study.blinding import Blinder, names_in
from engine.experiments.study.selection import Entry, Item
from events.errors import BadInput
from events.event import RolloutEvent
from events.log.blobs import Blobs
from events.log.writer import open_writer
from events.study import Candidate, ItemChosen, RaterInvited, Rule, Showing, StudyDesigned
from projections import rollout
from projections.analysis.agents import find_agents
from projections.analysis.judges import find_judges
from projections.analysis.runs import KINDS, Rollout, Run, read_runs
from projections.analysis.statistics import group_by
from projections.snapshot import checked_blob
from projections.views import VIEWS

MOST_RATERS = 1000
_UNMET = {
    "random": "No task was tried by every agent and has {size} finished rollouts. "
    "Add rollouts, or name fewer runs.",
    "margin": "In no task is a rollout of {agent} 0.2 ahead of two of the other agents'. Try --rule random.",
    "disagreement": "No task has {size} rollouts, a spread above the median under both judges, and a "
    "disputed pair. Add tasks, or try --rule random.",
}


def create_study(
    runs: Sequence[Path],
    out: Path,
    *,
    rule: Rule = "random",
    raters: int = 3,
    items: int = 10,
    size: int = 3,
    judges: Sequence[str] = (),
    agent: str | None = None,
    split: str | None = None,
    seed: int = 0,
) -> str:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise BadInput(f"{out} exists, and a study is fixed once it is made. Choose another --out.")
    if not (1 <= raters <= MOST_RATERS and items >= 1):
        raise BadInput(f"--raters must be from 1 to {MOST_RATERS}, and --items at least 1.")
    if rule != "margin" and agent:
        raise BadInput("--agent is for the margin rule alone. Add --rule margin, or leave it out.")
    if rule == "margin" and size != 3:
        raise BadInput("The margin rule chooses three rollouts of a task. Leave --size out.")
    sources = read_runs(runs)
    split, entries = _entries(sources, split)
    judges = _judges(rule, judges, entries)
    # Raters see one gold plot and caption, which must be those of all the rollouts.
    tasks = group_by(
        entries, lambda one: (one.rollout.task, one.rollout.source.gold, one.rollout.source.caption)
    )
    ordered, chance = [tasks[key] for key in sorted(tasks)], random.Random(seed)
    if rule == "margin":
        if agent not in (agents := sorted({entry.agent for entry in entries})):
            raise BadInput(f"The margin rule needs --agent, as one of: {', '.join(agents)}.")
        eligible = selection.by_margin(ordered, judges[0], str(agent), chance)
    elif rule == "disagreement":
        eligible = selection.by_disagreement(ordered, judges, size)
    else:
        eligible = selection.at_random(ordered, size, chance)
    if not (chosen := eligible[:items]):
        raise BadInput(_UNMET[rule].format(size=size, agent=agent))
    design = StudyDesigned(
        rule=rule,
        seed=seed,
        size=size,
        split=split,
        judges=judges,
        agent=agent,
        eligible=len(eligible),
        sources={run.name: run.head for run in sources},
    )
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".study-") as scratch:
        with open_writer(Path(scratch, "new"), VIEWS) as writer:
            invited = [_invite(f"rater-{at + 1}", len(chosen), size) for at in range(raters)]
            writer.append(design, *_items(chosen, sources, writer.blobs), *invited)
            _, head = writer.head()
        Path(scratch, "new").replace(out)
    return (
        f"The {rule} rule chose {len(chosen)} of {len(eligible)} eligible tasks "
        f"({f'split {split}' if split else 'all splits'}), with {size} rollouts each, "
        f"for {raters} rater{'s' * (raters > 1)}.\n"
        f"Head hash before any answer: {head}\n\n"
        f"To get the raters' private links and collect their answers:\n"
        f"  replica study serve {shlex.quote(str(out))}"
    )


def _entries(runs: Sequence[Run], split: str | None) -> tuple[str | None, list[Entry]]:
    """Evaluations come before training rollouts, and published tasks before the other kinds."""
    names = {one: name for name, rollouts in find_agents(runs).items() for one in rollouts if one.settled}
    splits = sorted({one.task.split for one in names})
    if not names:
        raise BadInput("These runs have no finished group of rollouts yet. Let them go on, and try again.")
    if split is not None and split not in splits:
        raise BadInput(f"--split is {split!r}, and these runs have: {', '.join(splits)}.")
    split = split or ("test" if "test" in splits else None)
    pools = group_by(
        (one for one in names if split in (None, one.task.split)),
        lambda one: (one.training, KINDS.index(one.task.kind)),
    )
    scores: dict[Rollout, dict[str, float]] = {one: {} for one in pools[min(pools)]}
    for judge, scorings in find_judges(scores).items():
        for scoring in scorings:
            scores[scoring.rollout][judge] = scoring.score
    return split, [Entry(one, names[one], found) for one, found in scores.items()]


def _judges(rule: Rule, asked: Sequence[str], entries: list[Entry]) -> tuple[str, ...]:
    known = list(dict.fromkeys(judge for entry in entries for judge in entry.scores))
    wanted = {"random": 0, "margin": 1, "disagreement": 2}[rule]
    if asked and not wanted:
        raise BadInput("The random rule looks at no score. Leave --judge out, or choose another --rule.")
    judges = tuple(asked or (known[:wanted] if wanted < 2 else known))
    if len(judges) != wanted or len(set(judges).intersection(known)) != wanted:
        raise BadInput(
            f"The {rule} rule needs {('one --judge', 'two judges, each after a --judge')[wanted - 1]}. "
            f"These runs have: {', '.join(known) or 'none'}. `replica rejudge` adds one."
        )
    return judges


def _items(chosen: list[Item], runs: Sequence[Run], blobs: Blobs) -> Iterator[ItemChosen]:
    blinder = Blinder(names_in(runs), blobs)
    states: dict[Rollout, rollout.Rollout] = {}
    for run, rollouts in group_by(
        (entry.rollout for item in chosen for entry in item), lambda one: one.run
    ).items():
        folded = rollout.fold(run.reader.events(RolloutEvent, rollouts=[one.id for one in rollouts]))
        states |= {one: folded[one.id] for one in rollouts}
    for number, entries in enumerate(chosen):
        prompts = [
            told.opened.messages[-1].text for entry in entries if (told := states[entry.rollout].agent)
        ]
        task, source = entries[0].rollout.source, entries[0].rollout.run.reader.blobs
        yield ItemChosen(
            item=number,
            task_id=task.task_id,
            paper=task.info.paper,
            caption=task.caption,
            # The shortest says least about any one agent's tools.
            instructions=blinder.text(min(prompts, key=len, default="")),
            pdf=blobs.put(checked_blob(source, task.paper)),
            gold=blobs.put(checked_blob(source, task.gold)),
            candidates=tuple(
                Candidate(
                    run=one.run.name,
                    rollout_id=one.id,
                    agent=agent,
                    scores=scores,
                    work=blinder.work(states[one], one.run.reader.blobs),
                )
                for one, agent, scores in entries
            ),
        )


def _invite(rater: str, items: int, size: int) -> RaterInvited:
    """The orders do not come from the seed, which a rater could guess."""
    shuffle = secrets.SystemRandom().sample
    showings = [Showing(item, tuple(shuffle(range(size), size))) for item in shuffle(range(items), items)]
    return RaterInvited(rater=rater, token=secrets.token_urlsafe(24), showings=tuple(showings))
