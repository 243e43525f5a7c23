"""What CUDA promises to run after a launch, judged from the calls alone and not from who won a race."""

from __future__ import annotations

from ..model.events import LEGACY_STREAM, Event, EventKind, Flag, HandleEvent


class Aftermath:
    """Give it each later event in turn. Past a call that may order work unseen, everything is taken to follow."""

    def __init__(self, launch: Event, is_order_known: bool = True) -> None:
        self._queues: dict[tuple[int, ...], Event] = {launch.queue: launch}  # each with its first event that follows
        self._signals: dict[int, int] = {}  # CUDA events that were recorded in those, and when
        self.has_finished = False  #: the host has waited for the launch
        self._is_order_known = is_order_known

    def includes(self, event: Event) -> bool:
        if event.flags & Flag.CAPTURED:
            return False
        self._is_order_known = self._is_order_known and event.kind != EventKind.UNSEEN_ORDER
        if isinstance(event, HandleEvent):
            self.has_finished = self.has_finished or self._waits_on_host(event)
        joins = event.kind == EventKind.WAIT_EVENT and isinstance(event, HandleEvent) and event.handle in self._signals
        if event.stream and (joins or self._follows_implicitly(event)):
            self._queues.setdefault(event.queue, event)
        follows = self.has_finished or event.queue in self._queues
        if isinstance(event, HandleEvent) and event.kind == EventKind.RECORD_EVENT:
            self._signals.pop(event.handle, None)
            self._signals.update({event.handle: event.sequence} if follows else {})
        # A copy that isn't asynchronous may return early, but to call a free a race we must be sure.
        self.has_finished = self.has_finished or (
            follows and event.kind == EventKind.COPY and not event.flags & Flag.IN_STREAM
        )
        return follows or not self._is_order_known

    def _waits_on_host(self, event: HandleEvent) -> bool:
        if event.kind == EventKind.SYNC_EVENT:
            return self._signals.get(event.handle, event.value) < event.value
        begun = [first for first in self._queues.values() if first.sequence < event.value]
        if event.kind == EventKind.SYNC_CONTEXT:
            return any(first.context == (event.handle or event.context) for first in begun)
        return event.kind == EventKind.SYNC_STREAM and any(
            first.queue == event.queue or _share_legacy_order(first, event) for first in begun
        )

    def _follows_implicitly(self, event: Event) -> bool:
        return any(_share_legacy_order(first, event) for first in self._queues.values())


def _share_legacy_order(one: Event, other: Event) -> bool:
    """The legacy default stream waits for the context's blocking streams, and they for it."""
    blocking = not (one.flags | other.flags) & Flag.NON_BLOCKING
    return blocking and one.context == other.context and LEGACY_STREAM in (one.stream, other.stream)
