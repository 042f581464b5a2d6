"""The report's figures, drawn from its findings alone. One with no data is not drawn."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from projections.analysis import charts, style
from projections.analysis.findings import Comparison, Findings
from projections.analysis.statistics import Estimate

_RULE: dict[str, Any] = {"color": "0.4", "linewidth": 0.8, "linestyle": "--"}


def _looks(names: Iterable[str]) -> charts.Looks:
    return {name: style.look(at) for at, name in enumerate(names)}


def _split(name: str | None) -> str:
    return "All splits" if name is None else f"Split: {style.label(name, 20)}"


def suffix(number: int) -> str:
    """Of the figures of the comparison or the second opinion with this number, from 1."""
    return f"-{number}" if number > 1 else ""


class Figures:
    def __init__(self, findings: Findings, folder: Path) -> None:
        self.drawn: list[str] = []
        self._found, self._folder, self._agents = findings, folder, _looks(findings.agents)
        for number, comparison in enumerate(findings.comparisons, 1):
            for draw in (self._head_to_head, self._survival, self._difficulty, self._cutoff):
                draw(comparison, suffix(number))
        for section in (self._training, self._credit, self._judges, self._second_opinions, self._drift):
            section()

    @contextlib.contextmanager
    def _figure(self, name: str, panels: int, key: charts.Looks, **layout: Any) -> Iterator[list[Axes]]:
        with style.figure(self._folder / name, panels, **layout) as axes:
            yield axes
            if key:
                style.legend(axes[0], key)
        self.drawn.append(name)

    def _key(self, names: Iterable[str]) -> charts.Looks:
        return {name: self._agents[name] for name in names}

    def _head_to_head(self, found: Comparison, end: str) -> None:
        rows = {_split(one.split): one for one in found.head_to_head if one.tasks}
        if len(found.agents) < 2 or not rows:
            return
        height = charts.rows_height(len(rows), len(found.agents) + 1)
        with self._figure(f"head-to-head{end}", 2, self._key(found.agents), height=height) as (means, wins):
            charts.dots(means, {name: one.means for name, one in rows.items()}, self._agents)
            charts.dots(wins, {name: one.win_shares for name, one in rows.items()}, self._agents)
            means.set_title("Mean score")
            wins.set(title="Share of tasks won", xlim=(0, 1), yticklabels=[])
            wins.xaxis.set_major_formatter(PercentFormatter(1))

    def _survival(self, found: Comparison, end: str) -> None:
        for name, curves in {
            "survival": {_split(one.split): one.curves for one in found.survival},
            "survival-by-dimension": {
                key.replace("_", " ").capitalize(): one for key, one in found.dimension_survival.items()
            },
        }.items():
            if curves:
                height = 2.6 if len(curves) <= 3 else 2.1
                with self._figure(name + end, len(curves), self._key(found.agents), height=height) as panels:
                    charts.survival(panels, list(curves.values()), self._agents)
                    for axes, title in zip(panels, curves, strict=True):
                        axes.set_title(title)

    def _difficulty(self, found: Comparison, end: str) -> None:
        if dated := {name: one for name, one in found.difficulty.items() if one.slope.mean is not None}:
            with self._figure(f"difficulty-by-year{end}", 1, self._key(dated)) as (axes,):
                for name, one in dated.items():
                    years, means = [paper.year for paper in one.papers], [paper.mean for paper in one.papers]
                    axes.plot(
                        years, means, "o", color=self._agents[name]["color"], alpha=0.4, markeredgewidth=0
                    )
                    span = [min(years), max(years)]
                    fitted = [fmean(means) + (one.slope.mean or 0) * (year - fmean(years)) for year in span]
                    axes.plot(span, fitted, **self._agents[name])
                if (cutoff := self._found.cutoff) and axes.get_xlim()[0] < cutoff + 0.5 < axes.get_xlim()[1]:
                    axes.axvline(cutoff + 0.5, **_RULE)
                axes.set(title="Difficulty by year", ylabel="Paper's mean score")
                charts.whole_numbers(axes, "Year of the paper")
        if topics := _transpose({name: one.topics for name, one in found.difficulty.items()}):
            height = charts.rows_height(len(topics), len(found.agents))
            with self._figure(f"difficulty-by-topic{end}", 1, self._key(found.agents), height=height) as (
                axes,
            ):
                charts.dots(axes, topics, self._agents)
                axes.set(title="Difficulty by topic", xlabel="Mean score")

    def _cutoff(self, found: Comparison, end: str) -> None:
        year = self._found.cutoff
        sides = {
            name: {f"Up to {year}": one.cutoff.known, f"After {year}": one.cutoff.later}
            for name, one in found.difficulty.items()
            if one.cutoff and one.cutoff.difference.mean is not None
        }
        if sides:
            height = charts.rows_height(2, len(sides) + 1)
            with self._figure(f"cutoff{end}", 1, self._key(sides), height=height) as (axes,):
                charts.dots(axes, _transpose(sides), self._agents)
                axes.set(title="Either side of the knowledge cutoff", xlabel="Mean score")

    def _training(self) -> None:
        if not (runs := self._found.training):
            return
        looks, tested = _looks(runs), any(run.evaluations for run in runs.values())
        with self._figure("training", 4 + tested, looks, columns=2 + tested, height=2.2) as panels:
            for name, run in runs.items():
                thin = {**looks[name], "linewidth": 0.9}
                charts.line(panels[0], {one.step: one.mean_reward for one in run.steps}, thin)
                charts.line(panels[1], {one.step: one.carry_forward for one in run.steps}, looks[name])
                for at, kind in enumerate(dict.fromkeys(one.kind for one in run.evaluations)):
                    tests = {one.step: one.mean for one in run.evaluations if one.kind == kind}
                    charts.line(panels[2], tests, {**looks[name], "marker": "o^s"[at], "label": kind})
                charts.line(panels[-2], {one.step: Estimate(one.entropy) for one in run.steps}, thin)
                charts.line(panels[-1], {one.step: Estimate(one.js_divergence) for one in run.steps}, thin)
            if len({one.kind for run in runs.values() for one in run.evaluations}) > 1:
                panels[2].legend()
            divergences = [
                one.js_divergence for run in runs.values() for one in run.steps if one.js_divergence
            ]
            if divergences and 0 < 20 * min(divergences) < max(divergences):
                panels[-1].set_yscale("log")
                panels[-1].yaxis.set_major_formatter("{x:g}")
            titles = ["Step mean", "Carry-forward mean", *["Evaluation"] * tested, "Entropy", "JS divergence"]
            for axes, title in zip(panels, titles, strict=True):
                axes.set_title(title)
                charts.whole_numbers(axes, "Step")

    def _credit(self) -> None:
        if credit := self._found.credit:
            with self._figure("credit", 2, self._key(credit)) as (position, kind):
                for name, one in credit.items():
                    points = {(at + 0.5) / 10: found for at, found in enumerate(one.by_position)}
                    charts.line(position, points, self._agents[name])
                position.set(title="Credit by position", xlabel="Way through the rollout", xlim=(0, 1))
                position.set_ylabel("Mean turn weight")
                position.xaxis.set_major_formatter(PercentFormatter(1))
                position.axhline(1, **_RULE)
                charts.dots(
                    kind, _transpose({name: one.by_type for name, one in credit.items()}), self._agents
                )
                kind.set(title="Credit by type of turn", xlabel="Mean turn weight")
                kind.axvline(1, **_RULE)

    def _judges(self) -> None:
        judges = self._found.judges
        looks = {**_looks(judges), "": {"color": "0.3"}}
        rows = {
            f"{name}, two draws": {name: Estimate(one.kendall_tau, one.kendall_tau_interval, papers=2)}
            for name, one in judges.items()
            if one.kendall_tau is not None
        }
        for two in self._found.judge_agreement:
            if two.kendall_tau.count:
                rows[f"{two.first} with {two.second}"] = {"": two.kendall_tau}
        if rows:
            with self._figure("judge-agreement", 1, {}, height=charts.rows_height(len(rows)) - 0.2) as (
                axes,
            ):
                charts.dots(axes, rows, looks)
                axes.axvline(0, **_RULE)
                axes.set(title="Judge agreement", xlabel="Kendall's τ within a task")
                axes.set_xlim(right=1)
        if noisy := {name: looks[name] for name, one in judges.items() if one.noise_share}:
            with self._figure("judge-noise", 1, noisy) as (axes,):
                for name, look in noisy.items():
                    one = judges[name]
                    curve = zip(one.noise_share or (), one.noise_share_intervals or (), strict=True)
                    charts.line(axes, {k: Estimate(*at, papers=2) for k, at in enumerate(curve, 1)}, look)
                axes.set(title="Judge noise", ylabel="Share of group variance")
                axes.set_ylim(bottom=0)
                charts.whole_numbers(axes, "Draws averaged")

    def _second_opinions(self) -> None:
        for number, (name, opinion) in enumerate(self._found.second_opinions.items(), 1):
            looks = _looks(("the first judge", name))
            rows = {
                f"{one.first} − {one.second}": {
                    "the first judge": one.by_first_judge,
                    name: one.by_this_judge,
                }
                for one in opinion.orders
            }
            if rows:
                height = charts.rows_height(len(rows), 3)
                with self._figure(f"second-opinion{suffix(number)}", 1, looks, height=height) as (axes,):
                    charts.dots(axes, rows, looks)
                    axes.axvline(0, **_RULE)
                    axes.set(title="The agents' order under two judges", xlabel="Difference of mean scores")

    def _drift(self) -> None:
        drifts = {
            f"{run}, against {judge}": drift
            for judge, opinion in self._found.second_opinions.items()
            for run, drift in opinion.drift.items()
        }
        if looks := _looks(drifts):
            with self._figure("drift", 1, looks) as (axes,):
                for name, drift in drifts.items():
                    charts.line(axes, drift.steps, {**looks[name], "linewidth": 1})
                axes.axhline(0, **_RULE)
                axes.set(title="Drift of the reward judge", ylabel="Reward − second score")
                charts.whole_numbers(axes, "Step")


def _transpose(table: dict[str, dict[str, Estimate]]) -> dict[str, dict[str, Estimate]]:
    rows: dict[str, dict[str, Estimate]] = {}
    for series, found in table.items():
        for row, estimate in found.items():
            rows.setdefault(row, {})[series] = estimate
    return rows
