"""Finds the conditions that lead to a position in a C++ function."""

from __future__ import annotations

import re

from ...caching import cached_method
from ...tree import Condition, Node, PathConditions
from ..syntax.expressions import parse
from ..syntax.statements import JUMPS, LOOPS, CodeText, Statement, StatementKind
from ..syntax.tokens import is_name

_NEVER_RETURN = ("__trap", "abort", "exit", "__assert_fail", "__assertfail", "__builtin_trap")
_LEAVING_ASSEMBLY = re.compile(r'"\s*(?:trap|exit)\s*;')
#: A statement that starts like this may test something and leave: it is an assert or an undefined macro.
_MAY_CHECK = re.compile(r"assert$|_*[A-Z][A-Z0-9_]{2,}$")
_COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}


class Router:
    def __init__(self, code: CodeText) -> None:
        self.code = code

    def route(self, at: int) -> PathConditions:
        path = self.code.root.path(at)
        conditions: list[Condition] = []
        complete = is_plain = self.code.is_understood(path[-1]) and not self.code.hides_text(path[-1])
        for outer, inner in zip(path, path[1:]):
            if outer.kind is StatementKind.LAMBDA and "__device__" in self.code.words(outer.first, inner.first):
                conditions, complete = [], is_plain  # what surrounds it runs on the host
                continue
            is_block = outer.kind is StatementKind.BLOCK
            step = self._through_block(outer, inner) if is_block else self._into(outer, inner, at)
            conditions, complete = conditions + step.conditions, complete and step.is_complete
        return PathConditions([], False) if self.code.has_label else PathConditions(conditions, complete)

    def _into(self, outer: Statement, inner: Statement, at: int) -> PathConditions:
        """Return the conditions that hold on entering one part of a statement."""
        if outer.kind is StatementKind.LAMBDA:  # unless it is called at once, its caller may have conditions
            return PathConditions([], self.code.text(outer.end) == "(")
        if outer.kind is StatementKind.SIMPLE or inner not in (outer.body, outer.otherwise):
            return PathConditions([], outer.kind is not StatementKind.UNKNOWN)
        if outer.kind not in (StatementKind.IF, StatementKind.LOOP):
            return PathConditions([], outer.kind is StatementKind.DO and self._is_run_once(outer))
        tested = self._tested(outer, inner is outer.body)
        later = (child for step in inner.path(at) for child in step.children if child.first > at)
        if outer.kind is StatementKind.LOOP and any(self._ways_out(child) - {"continue"} for child in later):
            return PathConditions(tested.conditions, False)  # a later exit is a condition on the next iteration
        return tested

    def _is_run_once(self, loop: Statement) -> bool:
        assert loop.condition
        return self.code.words(loop.condition.first, loop.condition.end) in (["0"], ["false"])

    def _through_block(self, block: Statement, inner: Statement) -> PathConditions:
        conditions: list[Condition] = []
        complete = True
        for earlier in block.children[: block.children.index(inner)]:
            if earlier.kind is StatementKind.CASE:
                conditions = []
            conditions += self._past(earlier).conditions
            complete &= self._past(earlier).is_complete
        return PathConditions(conditions, complete)

    @cached_method
    def _past(self, statement: Statement) -> PathConditions:
        """Return the conditions that hold once a statement has run without jumping away."""
        if statement.kind is StatementKind.DO and self._is_run_once(statement):
            assert statement.body
            is_plain = not self._ways_out(statement.body) & {"break", "continue"}
            return self._past(statement.body) if is_plain else PathConditions([], False)
        if statement.kind is StatementKind.BLOCK:
            parts = [self._past(child) for child in statement.children]
            own_names = any(self.code.declarators(child) for child in statement.children)
            conditions = [condition for part in parts for condition in part.conditions]
            complete = all(part.is_complete for part in parts)
            return (
                PathConditions([], complete and not conditions) if own_names else PathConditions(conditions, complete)
            )
        if statement.kind is StatementKind.IF:
            for arm, other in ((statement.body, statement.otherwise), (statement.otherwise, statement.body)):
                if arm and self._always_jumps(arm):
                    tested = self._tested(statement, arm is statement.otherwise)
                    rest = self._past(other) if other else PathConditions([], True)
                    return PathConditions(tested.conditions + rest.conditions, tested.is_complete and rest.is_complete)
        if statement.kind is StatementKind.SWITCH and statement.body and statement.body.kind is StatementKind.CASE:
            return PathConditions([], False)  # with no braces, it controls the next statement
        return PathConditions([], not self._ways_out(statement) and not self._clamps(statement))

    def _tested(self, statement: Statement, outcome: bool) -> PathConditions:
        clause = statement.condition
        assert clause
        if clause.first == clause.end:
            return PathConditions([], True)
        condition = None if self.code.is_doubtful(statement.first, clause.end) else self._condition(clause)
        conditions = [Condition(condition, outcome)] if condition else []
        return PathConditions(conditions, bool(conditions) and not self.code.hides_text(clause))

    def _condition(self, clause: Statement) -> Node | None:
        declared = self.code.declarators(clause)  # `if (int *p = find())` tests p
        return parse([self.code.all[declared[0].at]] if declared else self.code.all[clause.first : clause.end])

    def _always_jumps(self, statement: Statement) -> bool:
        if statement.kind is StatementKind.BLOCK:
            return any(map(self._always_jumps, statement.children))
        if self.code.is_doubtful(statement.first, statement.first + 1):
            return False
        if statement.kind is StatementKind.IF:
            return all(arm and self._always_jumps(arm) for arm in (statement.body, statement.otherwise))
        return statement.kind is StatementKind.SIMPLE and self._jump(statement) is not None

    def _jump(self, simple: Statement) -> str | None:
        words = self.code.words(simple.first, min(simple.end, simple.first + 4))
        if words and words[0] in JUMPS:
            return words[0]
        is_assembly = words and "asm" in words[0] and any(map(_LEAVING_ASSEMBLY.match, words))
        return "return" if is_assembly or (words[1:2] == ["("] and words[0] in _NEVER_RETURN) else None

    @cached_method
    def _ways_out(self, statement: Statement) -> set[str]:
        """Return the kinds of jump that may leave a statement. One that isn't understood may return."""
        if statement.kind is StatementKind.SIMPLE:
            jump = self._jump(statement)
            return {jump or "return"} if jump or self._may_check(statement) else set()
        jumps = {jump for child in statement.children for jump in self._ways_out(child)}
        if statement.kind is StatementKind.UNKNOWN:
            return jumps | {"return"}
        if statement.kind is StatementKind.SWITCH:
            return jumps - {"break"}
        return jumps - {"break", "continue"} if statement.kind in LOOPS else jumps

    def _may_check(self, simple: Statement) -> bool:
        code = self.code
        if code.text(simple.end - 1) != ";" or code.declarators(simple):
            return False
        is_alone = code.text(code.after(simple.first + 1)) == ";" or simple.end == simple.first + 2
        is_given_test = not _COMPARISONS.isdisjoint(code.words(simple.first, simple.end))
        if is_alone and (code.all[simple.first].opaque or is_given_test or _MAY_CHECK.match(code.text(simple.first))):
            return True
        has_keyword = any(code.text(at) in (*JUMPS, "if", "#") for at in range(simple.first, simple.end))
        return has_keyword and not code.is_understood(simple)

    def _clamps(self, statement: Statement) -> bool:
        """Return whether a statement tests a variable and then assigns it, as `if (i >= n) i = n - 1` does."""
        code, clause = self.code, statement.condition
        if clause is None or (statement.setup and code.declarators(statement.setup)):
            return any(map(self._clamps, statement.children))
        tested = set(filter(is_name, code.words(clause.first, clause.end)))
        uses = (at for at in range(statement.first, statement.end) if code.text(at) in tested)
        return any(map(code.is_assigned_at, uses)) or any(map(self._clamps, statement.children))
