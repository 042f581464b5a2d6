"""The model that rewrites the task prompt: what it is shown, and what it may write."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
import jinja2.meta
import msgspec
from jinja2 import nodes

from engine import prompts
from engine.experiments.prompts import render
from events.event import RolloutEvent
from events.experiments import GenerationPlanned
from events.log.reader import Reader
from events.settings import ModelSettings
from projections import rollout
from projections.trace import clip, trace

_parse = jinja2.Environment().parse
_NAMES = sorted(
    jinja2.meta.find_undeclared_variables(_parse(prompts.texts()["task.md"] + prompts.texts()["system.md"]))
)
# The writer reads what agents wrote, so its template gets no loops, calls or arithmetic.
_PLAIN = (nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.If, nodes.Not)
_LEAST = 600  # characters that a rollout needs to be worth showing
_SCORED = (
    "SELECT rollout_id, task_id, reward FROM rollouts WHERE reward IS NOT NULL ORDER BY reward, rollout_id"
)


class Rewrite(msgspec.Struct):
    reason: str
    prompt: str

    def __post_init__(self) -> None:
        try:
            template = _parse(self.prompt)
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"the prompt is no Jinja template: {error}") from None
        for node in template.find_all(nodes.Node):
            if isinstance(node, nodes.Name) and node.name not in _NAMES:
                raise ValueError(f"nothing fills in `{node.name}`; use only {', '.join(_NAMES)}")
            if not (isinstance(node, _PLAIN) or node == _JOINED_MODELS):
                raise ValueError("the template may hold only text, names and `if` blocks")
        always = (node for part in template.body if isinstance(part, nodes.Output) for node in part.nodes)
        if nodes.Name("caption", "load") not in always:
            raise ValueError("the prompt must hold {{ caption }}, outside any `if`")


_JOINED_MODELS = _parse('{{ models | join(", ") }}').find(nodes.Filter)


def question(plans: Sequence[GenerationPlanned], runs: Mapping[int, Path], writer: ModelSettings) -> str:
    """Every generation, cut to the writer's context. The newest gets as much room as all the others."""
    room = 2 * max(writer.context_tokens - writer.turn_tokens, writer.context_tokens // 2)  # characters
    *older, newest = plans
    each = room // 2 // max(len(older), 1)
    shown = [_generation(plan, runs[plan.generation], clip(plan.prompt, each // 2), each) for plan in older]
    shown.append(_generation(newest, runs[newest.generation], newest.prompt, room // 2 if older else room))
    return render("rewrite.md", generations=shown, names=_NAMES)


def _generation(plan: GenerationPlanned, run: Path, prompt: str, room: int) -> dict[str, Any]:
    reader, room = Reader(run), max(room - len(prompt), 2 * _LEAST)
    scored = reader.query(_SCORED).rows
    count = min(len(scored), room // _LEAST)  # spread from the worst to the best
    chosen = [scored[at * (len(scored) - 1) // max(count - 1, 1)] for at in range(count)]
    states = rollout.fold(reader.events(RolloutEvent, rollouts=[name for name, _, _ in chosen]))
    half = room // count // 2 - 60
    rollouts = [
        {
            "task": task,
            "score": f"{reward:.2f}",
            "trace": clip(trace(states[name], half), half),
            "feedback": clip("\n".join(verdict.rationale for verdict in states[name].verdicts()), half),
        }
        for name, task, reward in chosen
    ]
    mean = fmean(reward for _, _, reward in scored)
    return {"number": plan.generation, "mean": f"{mean:.3f}", "prompt": prompt, "rollouts": rollouts}
