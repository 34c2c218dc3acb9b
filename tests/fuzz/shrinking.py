"""Cutting a failing kernel down to what its fault needs."""

import copy
import dataclasses

from fuzz.compare import expected, outcome


def shrink(program, fault):
    """The program less every statement, loop, branch and parameter without which it still has that outcome."""

    def still_fails(smaller):
        found = outcome(smaller)
        is_same = (found.verdict, found.reason) == (fault.verdict, fault.reason)
        return is_same and (fault.reason.startswith("a valid kernel") or _reads_only_what_it_wrote(smaller))

    for keep_children in (False, True, False):
        for path in sorted(_paths(program.body), key=_later_and_outer_first):
            if (smaller := _without(program, path, keep_children)) and still_fails(smaller):
                program = smaller
    for simpler in ({"pressures": []}, {"pass_configs": {}}):
        if (smaller := dataclasses.replace(program, **simpler)) != program and still_fails(smaller):
            program = smaller
    return smaller if still_fails(smaller := program.without_unused()) else program


def _reads_only_what_it_wrote(program):
    """Removing a statement may have removed a write that something reads."""
    try:
        first, second = (expected(program, poison=byte) for byte in (0x7B, 0xC1))
    except Exception:
        return False
    return all(first[name].values.tobytes() == second[name].values.tobytes() for name in first)


def _paths(nodes, prefix=()):
    for at, node in enumerate(nodes):
        yield (*prefix, at)
        yield from _paths(node.children, (*prefix, at))


def _later_and_outer_first(path):
    """A removal then moves no node that is still to be tried, other than those that were inside it."""
    return [-at for at in path]


def _without(program, path, keep_children):
    """None if there is no such node any more, or if it has no children to keep."""
    smaller = copy.deepcopy(program)
    nodes = smaller.body
    for at in path[:-1]:
        nodes = nodes[at].children if at < len(nodes) else []
    if path[-1] >= len(nodes) or (keep_children and not nodes[path[-1]].children):
        return None
    nodes[path[-1] : path[-1] + 1] = nodes[path[-1]].children if keep_children else []
    return smaller
