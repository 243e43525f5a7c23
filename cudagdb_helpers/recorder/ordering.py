"""Tells what CUDA promises to run after a launch, judging by the calls alone and not by who won a race."""

from __future__ import annotations

from ..model.events import LEGACY_STREAM, Event, EventKind, Flag, HandleEvent


class Aftermath:
    """Tracks the work that is ordered after a launch. After a call that may order work unseen, all of it is."""

    def __init__(self, launch: Event, is_order_known: bool = True) -> None:
        self._queues: dict[tuple[int, ...], Event] = {launch.queue: launch}  # each stream's first event that follows
        self._recorded: dict[int, int] = {}  # when each CUDA event was recorded in those streams
        self.has_finished = False  #: the host has waited for the launch
        self._is_order_known = is_order_known

    def includes(self, event: Event) -> bool:
        """Return whether the event is ordered after the launch. It must be given every later event in turn."""
        if event.flags & Flag.CAPTURED:
            return False
        self._is_order_known = self._is_order_known and event.kind != EventKind.UNSEEN_ORDER
        if isinstance(event, HandleEvent):
            self.has_finished = self.has_finished or self._waits_on_host(event)
        joins = event.kind == EventKind.WAIT_EVENT and isinstance(event, HandleEvent) and event.handle in self._recorded
        if event.stream and (joins or self._follows_implicitly(event)):
            self._queues.setdefault(event.queue, event)
        follows = self.has_finished or event.queue in self._queues
        if isinstance(event, HandleEvent) and event.kind == EventKind.RECORD_EVENT:
            self._recorded.pop(event.handle, None)
            self._recorded.update({event.handle: event.sequence} if follows else {})
        # A copy that isn't asynchronous may return early, but to call a free a race we must be sure.
        self.has_finished = self.has_finished or (
            follows and event.kind == EventKind.COPY and not event.flags & Flag.IN_STREAM
        )
        return follows or not self._is_order_known

    def _waits_on_host(self, event: HandleEvent) -> bool:
        if event.kind == EventKind.SYNC_EVENT:
            return self._recorded.get(event.handle, event.value) < event.value
        started = [first for first in self._queues.values() if first.sequence < event.value]
        if event.kind == EventKind.SYNC_CONTEXT:
            return any(first.context == (event.handle or event.context) for first in started)
        return event.kind == EventKind.SYNC_STREAM and any(
            first.queue == event.queue or _share_legacy_order(first, event) for first in started
        )

    def _follows_implicitly(self, event: Event) -> bool:
        return any(_share_legacy_order(first, event) for first in self._queues.values())


def _share_legacy_order(event: Event, other: Event) -> bool:
    """Return whether one event is in the legacy default stream, and so is ordered with the other's stream."""
    blocking = not (event.flags | other.flags) & Flag.NON_BLOCKING
    return blocking and event.context == other.context and LEGACY_STREAM in (event.stream, other.stream)
