"""Makes a failing case smaller, one edit at a time, for as long as it fails in the same way."""

import ast
import dataclasses
import itertools
import re

from fuzzing.references import WideReference
from fuzzing.setups import Setup
from uop_conformance.random_programs import names_in
from uop_conformance.random_reference import Program


def shrink(case, fails, attempts=400):
    """A text that an edit has broken is one that the oracle rejects, and so does not fail."""
    is_kernel = "def " in case.text
    edits = [_fewer_statements, _plainer_setups]
    edits += [_simpler_expressions] if is_kernel else [_values_as_inputs, _smaller_numbers]
    tried = {case}
    for _ in range(4):
        before = case
        for edit in edits:
            place = 0  # After a success, the next edit is where that one was.
            while len(tried) <= attempts:
                smaller = next(itertools.islice(edit(case), place, None), None)
                if smaller is None:
                    break
                if smaller not in tried and fails(smaller):
                    case = smaller
                else:
                    place += 1
                tried.add(smaller)
        if case == before:
            break
    return case


def _plainer_setups(case):
    for name in case.setup.changes():
        if (case.kind, name) != ("kernel", "math"):
            plainer = dataclasses.replace(case.setup, **{name: getattr(Setup, name)})
            yield case._replace(setup=plainer)


def _fewer_statements(case):
    if "def " not in case.text:
        yield from _fewer_lines(case)
        return
    tree = ast.parse(case.text)
    for node in list(ast.walk(tree)):
        for block in (getattr(node, field, None) for field in ("body", "orelse")):
            # A `while` may need a counter's step to end.
            for place, old in reversed(list(enumerate(block))) if isinstance(block, list) else ():
                if isinstance(old, ast.Pass | ast.Return) or _is_step(old):
                    continue
                whole = list(block)
                for new in [[], *([old.body, old.orelse] if isinstance(old, ast.If) else [])]:
                    block[:] = whole[:place] + new + whole[place + 1 :] or [ast.Pass()]
                    yield case._replace(text=ast.unparse(tree))
                block[:] = whole


def _is_step(statement):
    return re.fullmatch(r"k\d+ \+= 1", ast.unparse(statement))


def _simpler_expressions(case):
    tree = ast.parse(case.text)
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp | ast.IfExp):
            whole = ast.unparse(node)
            parts = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.body]
            for part in parts:
                text = ast.unparse(tree).replace(whole, f"({ast.unparse(part)})", 1)
                yield case._replace(text=text)


def _with_lines(case, lines, outputs):
    """Without the definitions that nothing mentions."""
    kept = [f"outputs = [{', '.join(outputs)}]"]
    for line in reversed(lines):
        defined = re.match(r"(v\d+) = ", line)
        if not defined or defined[1] in names_in(" ".join(kept)):
            kept.append(line)
    return case._replace(text="\n".join(reversed(kept)))


def _fewer_lines(case):
    *lines, last = case.text.strip().split("\n")
    outputs = names_in(last)
    for name in dict.fromkeys(names_in(" ".join(lines))):
        yield _with_lines(case, lines, [name])
    for name in outputs:
        yield _with_lines(case, lines, [other for other in outputs if other != name])
    for place, line in enumerate(lines):
        if not re.match(r"v\d+ = ", line):
            yield _with_lines(case, lines[:place] + lines[place + 1 :], outputs)


def _values_as_inputs(case):
    *lines, last = case.text.strip().split("\n")
    for place, line in reversed(list(enumerate(lines))):
        if defined := re.match(r"(v\d+) = (?!data|number)", line):
            text = "\n".join([*lines, f"outputs = [{defined[1]}]"])
            ((value, _),) = Program(text, 0, WideReference()).expected
            given = f"{defined[0]}data{(value.shape, value.dtype.name)}"
            yield _with_lines(case, [*lines[:place], given, *lines[place + 1 :]], names_in(last))


def _smaller_numbers(case):
    """A size is changed wherever it is written, so that shapes still fit."""
    numbers = {int(number) for number in re.findall(r"(?<![\w.])\d+(?![\w.])", case.text)}
    for number in sorted(numbers, reverse=True):
        for smaller in (2, 5, number // 2, number * 3 // 4) if number > 4 else ():
            if 1 < smaller < number:
                text = re.sub(rf"(?<![\w.]){number}(?![\w.])", str(smaller), case.text)
                yield case._replace(text=text)
