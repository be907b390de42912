"""Rewriting whole graphs. Every traversal is iterative, and visits a shared node once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from uop.errors import RewriteError
from uop.ir.node import UOp
from uop.ir.pattern import PatternMatcher

MAX_REWRITE_DEPTH = 10_000
"""How many replacements may be waiting, each on the result of the next."""


def graph_rewrite(
    root: UOp,
    rules: PatternMatcher,
    ctx: Any = None,
    *,
    top_down: bool = False,
    done: dict[UOp, UOp] | None = None,
) -> UOp:
    """Apply rules until none matches.

    Bottom-up, a rule sees a node whose sources are already rewritten. Top-down, it also sees the
    node before they are. `done` keeps results between calls with the same rules and context.
    """
    done = {} if done is None else done
    waiting: dict[UOp, UOp] = {}  # A node, and the replacement whose result will be its own.
    entered: set[UOp] = set()
    recent: deque[str] = deque(maxlen=16)
    stack = [root]
    while stack:
        node = stack[-1]
        if node in done:
            stack.pop()
            continue
        if node in waiting:
            new = waiting.pop(node)
            if new not in done:
                raise _endless(recent)
            done[node] = done[new]
            continue
        found = None
        if node not in entered:
            entered.add(node)
            found = rules.match(node, ctx) if top_down else None
            if found is None:
                stack.extend([source for source in reversed(node.src) if source not in done])
                continue
        if found is None:
            try:
                src = tuple([done[source] for source in node.src])
            except KeyError:  # A replacement contains the node that it replaces.
                raise _endless(recent) from None
            if src != node.src:
                waiting[node] = node.replace(src=src)
                stack.append(waiting[node])
                continue
            found = rules.match(node, ctx)
        if found is None:
            done[node] = node
            continue
        new, rule = found
        recent.append(rule.name)
        if len(waiting) > MAX_REWRITE_DEPTH and _is_runaway(waiting, root):
            raise _endless(recent)
        if new.origin is None:
            new.origin = node.origin
        waiting[node] = new
        stack.append(new)
    return done[root]


def _is_runaway(waiting: dict[UOp, UOp], root: UOp) -> bool:
    """A deep graph may have a replacement waiting at each node, but not many times that."""
    return len(waiting) % MAX_REWRITE_DEPTH < 2 and len(waiting) > 4 * len(root.toposort())


def _endless(recent: deque[str]) -> RewriteError:
    names = ", ".join(dict.fromkeys(recent))
    return RewriteError(
        f"the rewrite does not end. The last rules applied were: {names}. "
        "One of them undoes another, or matches its own result."
    )


def transform(root: UOp, rebuild: Callable[[UOp, tuple[UOp, ...]], UOp | None]) -> UOp:
    """One sweep from the leaves: `rebuild(old node, new sources)` gives the new node.

    Results are not visited again, and `None` keeps the node with its new sources.
    """
    done: dict[UOp, UOp] = {}
    for node in root.toposort():
        src = tuple([done[source] for source in node.src])
        new = rebuild(node, src)
        if new is None:
            new = node if src == node.src else node.replace(src=src)
        done[node] = new
    return done[root]


def substitute(root: UOp, replacements: Mapping[UOp, UOp]) -> UOp:
    """Replace nodes all at once. The replacements themselves are left as they are."""
    done = dict(replacements)
    for node in root.toposort(lambda node: node not in replacements):
        src = tuple([done[source] for source in node.src])
        done[node] = node if src == node.src else node.replace(src=src)
    return done[root]
