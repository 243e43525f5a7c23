"""Keeps track of macro definitions, and expands macros within fixed limits."""

from __future__ import annotations

from typing import NamedTuple

from .tokens import Branch, Token, is_certain, is_excluded, is_name, pair_up, split, tokenize

_MAX_DEPTH = 40
_MAX_DEFINITIONS = 16
_STEPS_FOR_A_USE = 20_000  #: halved each time that it isn't enough
_FEWEST_STEPS = 200
_STEPS_FOR_A_FILE = 2_000_000


class Macro(NamedTuple):
    parameters: tuple[str, ...] | None  #: None if it takes no parentheses. A variadic one ends with `...`
    body: tuple[str, ...]

    @property
    def is_constant(self) -> bool:
        return self.parameters is None and bool(self.body) and not any(map(is_name, self.body))


#: Stands for a macro whose definition depends on how the file was compiled.
UNKNOWN = Macro(None, ("unknown", "#"))
#: Stands for such a macro that names no variable. It stays in the text, like any constant of unknown value.
SOME_CONSTANT = Macro(None, ("0", "#"))
#: Libraries mark GPU lambdas with these. Their headers are seldom available; a file's own definition overrides them.
_LIBRARY_MACROS = {
    name: Macro(None, tuple(body.split()))
    for name, body in {
        "KOKKOS_LAMBDA": "[ = ] __host__ __device__",
        "KOKKOS_CLASS_LAMBDA": "[ = , * this ] __host__ __device__",
        "RAJA_DEVICE": "__device__",
        "RAJA_HOST_DEVICE": "__host__ __device__",
        "AMREX_GPU_DEVICE": "__device__",
        "AMREX_GPU_HOST_DEVICE": "__host__ __device__",
    }.items()
}


class _OverBudgetError(Exception):
    pass


class Macros:
    def __init__(self) -> None:
        self._definitions: dict[str, list[tuple[Branch, Macro | None]]] = {name: [] for name in _LIBRARY_MACROS}
        self._file_steps_left, self._steps_left = _STEPS_FOR_A_FILE, 0
        self._allowance = _STEPS_FOR_A_USE

    def define(self, words: list[Token], branch: Branch) -> None:
        """Define a macro from the tokens after `#define`."""
        texts = [word.text for word in words]
        if texts[1:2] == ["("] and words[1].start == words[0].end and ")" in texts:
            close = texts.index(")")
            listed = "".join(texts[2:close])
            self.set(texts[0], Macro(tuple(filter(None, listed.split(","))), tuple(texts[close + 1 :])), branch)
        else:
            self.set(texts[0], Macro(None, tuple(texts[1:])), branch)

    def set(self, name: str, macro: Macro | None, branch: Branch) -> None:
        """Record a definition, or None for an #undef."""
        definitions = self._definitions.setdefault(name, [])
        definitions.append((branch, macro))
        del definitions[:-_MAX_DEFINITIONS]

    def _possible(self, name: str, branch: Branch) -> tuple[list[Macro | None], bool]:
        """Return the definitions that a name may have, and whether the file certainly gave it one of them."""
        macros = []
        for defined_in, macro in reversed(self._definitions.get(name, ())):
            if not is_excluded(defined_in, branch):
                macros.append(macro)
                if is_certain(defined_in, branch):
                    return macros, True
        return macros, False

    def is_defined(self, name: str, branch: Branch) -> bool | None:
        """Return whether a macro is defined, or None if a compiler flag or a missing header could decide that."""
        macros, sure = self._possible(name, branch)
        answers = {macro is not None for macro in macros}
        return answers.pop() if sure and len(answers) == 1 else None

    def _meaning(self, token: Token) -> Macro | None:
        macros, sure = self._possible(token.text, token.branch)
        if not any(macros):
            return None if sure else _LIBRARY_MACROS.get(token.text)
        if sure and len(set(macros)) == 1 and macros[0] is not SOME_CONSTANT:
            return macros[0]
        return None if all(macro.is_constant for macro in macros if macro) else UNKNOWN

    def expand(self, tokens: list[Token], active: frozenset[str] = frozenset(), depth: int = 0) -> list[Token]:
        """Expand macros. One that is unknown, too deep or too large stays as it is, marked opaque.

        Tokens from a macro's body get the text offsets of the whole call. Its arguments keep their own.
        """
        uses = [at for at, token in enumerate(tokens) if token.text in self._definitions and token.text not in active]
        if not uses:
            return tokens
        partners, result, done = pair_up(tokens), [], 0
        for at in uses:
            macro = self._meaning(tokens[at]) if at >= done else None
            if macro is None:
                continue
            end = at + 1
            if macro.parameters is not None:
                if end == len(tokens) or tokens[end].text != "(":
                    continue
                end = partners.get(end, at) + 1
            replaced = self._replace_within_budget(macro, tokens, range(at, end), active, depth)
            result += tokens[done:at]
            result += [tokens[at]._replace(opaque=True)] if replaced is None else replaced
            done = at + 1 if replaced is None else end
        return result + tokens[done:]

    def _replace_within_budget(
        self, macro: Macro, tokens: list[Token], call: range, active: frozenset[str], depth: int
    ) -> list[Token] | None:
        if macro is UNKNOWN or (macro.parameters is not None and len(call) < 3):
            return None
        if not depth:
            self._steps_left = min(self._allowance, self._file_steps_left)
        try:
            self._spend(len(call), depth)
            return self._replace(macro, tokens[call.start : call.stop], active, depth + 1)
        except _OverBudgetError:
            if depth:
                raise
            self._allowance = max(_FEWEST_STEPS, self._allowance // 2)
            return None

    def _spend(self, tokens: int, depth: int) -> None:
        if tokens >= self._steps_left or depth > _MAX_DEPTH:
            raise _OverBudgetError
        self._steps_left -= tokens + 1
        self._file_steps_left -= tokens + 1

    def _replace(self, macro: Macro, call: list[Token], active: frozenset[str], depth: int) -> list[Token] | None:
        arguments = _arguments(macro, call)
        if arguments is None or "__VA_OPT__" in macro.body:
            return None
        own = call[0]._replace(end=max(call[0].end, call[-1].end))
        body: list[Token] = []
        piece: list[Token] = []
        for before, word, after in zip(("", *macro.body), macro.body, (*macro.body[1:], "")):
            if word in ("#", "##"):
                continue
            pasted, piece = before == "##" and bool(piece), arguments.get(word, [own._replace(text=word)])
            if before == "#":
                piece = [own._replace(text='""')]
            elif word in arguments and "##" not in (before, after):
                piece = self.expand(piece, active, depth)
            if pasted and body[-1].text == ",":  # GNU's `, ## __VA_ARGS__`
                body = body if piece else body[:-1]
            elif pasted and piece:
                joined = body.pop().text + piece[0].text
                self._spend(len(joined), depth)
                piece = [*(own._replace(text=token.text) for token in tokenize(joined)), *piece[1:]]
            self._spend(len(piece), depth)
            body += piece
        return self.expand(body, active | {own.text}, depth)


def _arguments(macro: Macro, call: list[Token]) -> dict[str, list[Token]] | None:
    names = list(macro.parameters or ())
    given = split(call[2:-1]) if names or call[2:-1] else []
    if names and names[-1].endswith("..."):
        names[-1] = names[-1][:-3] or "__VA_ARGS__"
        fixed = given[: len(names) - 1]
        given = [*fixed, call[2 + sum(len(part) + 1 for part in fixed) : -1]]
    return dict(zip(names, given)) if len(given) == len(names) else None
