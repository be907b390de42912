"""Rewriting whole graphs. Every traversal is iterative, and visits a shared node once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from uop.errors import RewriteError
from uop.ir.node import UOp
from uop.ir.pattern import PatternMatcher, Rule

MAX_REWRITE_DEPTH = 10_000
"""How many replacements may be waiting, each on the result of the next."""

OBSERVERS: list[Callable[[Callable[..., Any], UOp, UOp], None]] = []
"""Each is told of every replacement, in any thread: the rule's function, the node, its result."""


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
    return _rewrite(root, rules, ctx, {} if done is None else done, top_down, remember=False)


def rewrite_remembering(root: UOp, rules: PatternMatcher) -> UOp:
    """`graph_rewrite` for `simplify` alone, whose results stay on the nodes."""
    if root.simplest is not False:
        return root if root.simplest is True else root.simplest
    done: dict[UOp, UOp] = {}
    _rewrite(root, rules, None, done, top_down=False, remember=True)
    for node, result in done.items():
        node.simplest = True if result is node else result  # A cycle would outlive its users.
    return done[root]


def _rewrite(
    root: UOp, rules: PatternMatcher, ctx: Any, done: dict[UOp, UOp], top_down: bool, remember: bool
) -> UOp:
    # A node, the replacement whose result will be its own, and the rule that gave it, if one did.
    # Entries are in order: each is needed for the one before.
    waiting: dict[UOp, tuple[UOp, Rule | None]] = {}
    entered: set[UOp] = set()
    limit, result_of = MAX_REWRITE_DEPTH, done.__getitem__
    stack = [root]
    while stack:
        node = stack[-1]
        if node in done:
            stack.pop()
            continue
        if node in waiting:
            new, _ = waiting[node]
            if new not in done:
                raise _endless(waiting, stack[stack.index(node) :])
            done[stack.pop()] = done[new]
            del waiting[node]
            continue
        found = None
        if node not in entered:
            if remember and node.simplest is not False:
                done[stack.pop()] = node if node.simplest is True else node.simplest
                continue
            entered.add(node)
            if not top_down or (found := rules.match(node, ctx)) is None:
                for source in node.src[::-1]:
                    if remember and source.simplest is True:
                        done[source] = source
                    elif source not in done:
                        stack.append(source)
                if stack[-1] is not node:
                    continue
        if found is None:
            try:
                src = tuple(map(result_of, node.src))
            except KeyError:  # The replacement of a source contains this node.
                raise _endless(waiting, stack[stack.index(node) :]) from None
            if src != node.src:
                new = UOp(node.op, node.dtype, src, node.arg, node.tag)
                new.origin = new.origin or node.origin
                waiting[node] = new, None
                stack.append(new)
                continue
            found = rules.match(node, ctx)
        if found is None:
            done[stack.pop()] = node
            continue
        if len(waiting) > limit:
            # A deep graph may have a replacement waiting at each node, but not many times that.
            limit = MAX_REWRITE_DEPTH + 4 * len(root.toposort())
            if len(waiting) > limit:
                raise _endless(waiting, list(waiting)[-100:])
        new, rule = waiting[node] = found
        if new.origin is None:
            new.origin = node.origin
        if OBSERVERS:
            _notify(rule.function, node, new)
        stack.append(new)
    return done[root]


def _notify(function: Callable[..., Any], before: UOp, after: UOp) -> None:
    for observer in OBSERVERS:
        observer(function, before, after)


def _endless(waiting: Mapping[UOp, tuple[UOp, Rule | None]], cycle: list[UOp]) -> RewriteError:
    applied = [waiting[node][1] for node in cycle if node in waiting]
    names = ", ".join(dict.fromkeys(rule.name for rule in applied if rule is not None))
    return RewriteError(
        f"the rewrite does not end. The rules that keep applying are: {names}. "
        "One of them undoes another, or matches its own result."
    )


def transform(root: UOp, rebuild: Callable[[UOp, tuple[UOp, ...]], UOp | None]) -> UOp:
    """One sweep from the leaves: `rebuild(old node, new sources)` gives the new node.

    Results are not visited again, and `None` keeps the node with its new sources.
    """
    changed: dict[UOp, UOp] = {}
    for node in root.toposort():
        src = node.src
        if not changed.keys().isdisjoint(src):
            src = tuple(map(changed.get, src, src))
        new = rebuild(node, src)
        if new is None:
            if src is node.src:
                continue
            new = node.replace(src=src)
        else:
            if new.origin is None:
                new.origin = node.origin
            if OBSERVERS and not _is_rebuilt(node, src, new):
                _notify(rebuild, node, new)
        if new is not node:
            changed[node] = new
    return changed.get(root, root)


def _is_rebuilt(node: UOp, src: tuple[UOp, ...], new: UOp) -> bool:
    """Whether `new` is only `node` with its new sources."""
    fields = (node.op, node.dtype, src, node.arg, node.tag)
    return new is node or (new.op, new.dtype, new.src, new.arg, new.tag) == fields


def substitute(root: UOp, replacements: Mapping[UOp, UOp]) -> UOp:
    """Replace nodes all at once. The replacements themselves are left as they are."""
    changed = dict(replacements)
    for node in root.toposort(lambda node: node not in replacements):
        if not changed.keys().isdisjoint(node.src):
            changed[node] = node.replace(src=map(changed.get, node.src, node.src))
    return changed.get(root, root)
