"""Who holds which GPU or MIG slice."""

from events.event import Event


class LeaseGranted(Event, frozen=True, kw_only=True):
    rollout_id: str
    actor: str  # the agent, or one draw of a judge
    devices: tuple[str, ...]  # UUIDs


class LeaseReturned(Event, frozen=True, kw_only=True):
    rollout_id: str
    actor: str
    devices: tuple[str, ...]


class DeviceRetired(Event, frozen=True, kw_only=True):
    """A device failed its check. It is leased no more, until a later start finds it sound."""

    device: str
    problem: str
