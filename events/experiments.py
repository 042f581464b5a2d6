"""What the insight curve and prompt optimisation decide."""

from events.event import Event, RolloutEvent


class PlotVersionFound(RolloutEvent, frozen=True, kw_only=True):
    """This derived rollout is its source as it stood at one version of the plot."""

    brief = ("commit", "subject", "seconds", "turn")

    commit: str | None  # None: the submitted plot, which no commit holds
    subject: str
    seconds: float  # on the agent's clock
    turn: int


class GenerationPlanned(Event, frozen=True, kw_only=True):
    """A task prompt, and the training tasks on which it is tried."""

    brief = ("generation", "tasks")

    generation: int  # from 1
    prompt: str
    reason: str = ""  # the writer's, for its changes
    tasks: tuple[str, ...]
