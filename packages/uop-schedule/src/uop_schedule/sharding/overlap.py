"""Changes to a member's scheduled calls that the scheduler does not know to make."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from uop.runtime.schedule import KernelCall
from uop_schedule.sharding.chain import Link, link_of


def spread(calls: Sequence[KernelCall], links: Sequence[Link]) -> list[KernelCall]:
    """Each bucket starts as soon as it can, and is awaited as late as it can."""
    early = _hoisted(calls, {place for place, link in enumerate(links) if link.is_start})
    late = _hoisted(early[::-1], {place for place, link in enumerate(links) if not link.is_start})
    return late[::-1]


def _hoisted(calls: Sequence[KernelCall], places: Collection[int]) -> list[KernelCall]:
    """A link passes only calls that share no slot with it. Links share the token, so keep order."""
    moved: list[KernelCall] = []
    for call in calls:
        position = len(moved)
        if link_of(call.kernel) in places:
            slots = set(call.buffers)
            while position and slots.isdisjoint(moved[position - 1].buffers):
                position -= 1
        moved.insert(position, call)
    return moved


def sharing_arrivals(calls: Sequence[KernelCall], sizes: Mapping[int, int]) -> list[KernelCall]:
    """Of the slots in `sizes`, those that are equally large and never live together become one."""
    last_use = {slot: time for time, call in enumerate(calls) for slot in call.buffers}
    free: dict[int, list[int]] = defaultdict(list)
    homes: dict[int, int] = {}
    shared = []
    for time, call in enumerate(calls):
        arrivals = [slot for slot in dict.fromkeys(call.buffers) if slot in sizes]
        for slot in arrivals:
            if slot not in homes:
                homes[slot] = idle.pop() if (idle := free[sizes[slot]]) else slot
        shared.append(call._replace(buffers=tuple(homes.get(x, x) for x in call.buffers)))
        for slot in arrivals:
            if last_use[slot] == time:
                free[sizes[slot]].append(homes[slot])
    return shared
