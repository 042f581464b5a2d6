"""Blind rankings by people: choosing the rollouts, collecting the answers, and what they show."""

from engine.experiments.study.analysis import analyze_study
from engine.experiments.study.create import create_study
from engine.experiments.study.site import serve_study

__all__ = ["analyze_study", "create_study", "serve_study"]
