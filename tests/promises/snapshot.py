"""Compares what is public now with `public.txt`, which has a line for each promise.

`nox -s promises` runs this, to add what is new. It refuses while a promise is broken.
"""

import ast
import re
import sys
from pathlib import Path

from promises import python_names, switches

FILE = Path(__file__).with_name("public.txt")
_HEADING = """\
# All that is public. docs/compatibility.md has the rule, and `nox -s promises` adds lines.
# `A<B>`: A is a subclass of B. `f->x`: the result of f has the attribute x. `x=`: x can be set.
"""


def kept():
    lines = (line for line in FILE.read_text(encoding="utf-8").splitlines() if line[0] != "#")
    return dict(re.fullmatch(r"([^ (]+)(.*)", line).groups() for line in lines)


def current():
    """The detail of every name, and the names among those that no other implies."""
    facts = [*python_names.facts(), *switches.facts()]
    listed = {name for name, _, is_implied in facts if not is_implied}
    return {name: detail for name, detail, _ in facts}, listed


def _parameters(signature):
    """Each as its kind, its name if a caller may spell it, and its default."""
    found = ast.parse(f"def f{signature}: pass").body[0].args
    names = [None] * len(found.posonlyargs) + [p.arg for p in found.args]
    defaults = [None] * (len(names) - len(found.defaults)) + list(map(ast.unparse, found.defaults))
    by_keyword = zip(found.kwonlyargs, found.kw_defaults, strict=True)
    keywords = {(p.arg, default and ast.unparse(default)) for p, default in by_keyword}
    stars = {star for star, p in (("*", found.vararg), ("**", found.kwarg)) if p}
    return list(zip(names, defaults, strict=True)), keywords, stars


def _takes_every_call(new, old):
    """Whether one signature is the other with more parameters, all of them optional."""
    if not (new.endswith(")") and old.endswith(")")):
        return False
    (places, keywords, stars), (old_places, old_keywords, old_stars) = map(_parameters, (new, old))
    more_places = places[len(old_places) :]
    return (
        places[: len(old_places)] == old_places
        and keywords >= old_keywords
        and stars >= old_stars
        and all(default is not None for _, default in (*more_places, *(keywords - old_keywords)))
        and not (more_places and "*" in old_stars)
    )


def differences(old, new, listed):
    """The promises that are broken, and the lines that would be new ones."""
    broken, added = [], [name + new[name] for name in sorted(listed - old.keys())]
    for name, detail in old.items():
        if name not in new:
            broken.append(f"{name} is gone")
        elif new[name] != detail and _takes_every_call(new[name], detail):
            added.append(name + new[name])
        elif new[name] != detail:
            broken.append(f"{name}{detail} is now {name}{new[name]}")
    return broken, added


def accept():
    old, (new, listed) = kept(), current()
    if broken := differences(old, new, listed)[0]:
        sys.exit("\n".join(["These promises are broken:", *broken]))
    lines = (f"{name}{new[name]}\n" for name in sorted(listed | old.keys()))
    FILE.write_text(_HEADING + "".join(lines), encoding="utf-8")


if __name__ == "__main__":
    accept()
