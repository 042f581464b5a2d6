"""A study, as the fold of its log."""

from collections import defaultdict
from pathlib import Path

from events.errors import BadInput
from events.log.reader import Reader
from events.study import (
    DraftSaved,
    ExpectationStated,
    ItemChosen,
    RankingSubmitted,
    RaterEvent,
    RaterInvited,
    StudyDesigned,
)

Form = tuple[str, int]  # a rater and an item


class Study:
    def __init__(self, folder: Path) -> None:
        kinds = StudyDesigned, ItemChosen, RaterInvited, RaterEvent
        events = Reader(folder).events(*kinds) if (folder / "events.duckdb").is_file() else []
        if not events or not isinstance(design := events[0], StudyDesigned):
            raise BadInput(f"{folder} holds no study. Name a folder that `study create` made.")
        self.design = design
        self.items = {event.item: event for event in events if isinstance(event, ItemChosen)}
        self.raters = [event for event in events if isinstance(event, RaterInvited)]
        self.drafts: defaultdict[Form, dict[str, str]] = defaultdict(dict)
        self.expectations: dict[Form, ExpectationStated] = {}
        self.rankings: dict[Form, RankingSubmitted] = {}
        for event in events:
            if isinstance(event, RaterEvent):
                self.apply(event)

    def apply(self, event: RaterEvent) -> None:
        form = event.rater, event.item
        match event:
            case DraftSaved():
                self.drafts[form] = self.drafts[form] | event.fields
            case ExpectationStated():
                self.expectations[form] = event
            case RankingSubmitted():
                self.rankings[form] = event
