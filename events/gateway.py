"""What left a sandbox through the gateway."""

from events.event import RolloutEvent


class HostContacted(RolloutEvent, frozen=True, kw_only=True):
    """The proxy was asked for a host."""

    actor: str
    host: str
    port: int
    allowed: bool
