"""The plan's one definition, and what happens when the recorder and the plugin are of different versions."""

import contextlib
import ctypes
import hashlib

from cudagdb_helpers.model.plan_layout import HEADERS, layout
from cudagdb_helpers.model.stops import Plan
from cudagdb_helpers.recorder.link import Link, Offer
from cudagdb_helpers.recorder.offers import ModuleSearch
from helpers.running import run

STRUCTS = {name: kind for name, kind in vars(layout).items() if hasattr(kind, "_fields_")}
SIZES = {f"sizeof({name})": ctypes.sizeof(kind) for name, kind in STRUCTS.items()}
OFFSETS = {
    f"offsetof({name}, {field})": getattr(kind, field).offset
    for name, kind in STRUCTS.items()
    for field, _ in kind._fields_
}
CONSTANTS = {name: ord(v) if isinstance(v, str) else v for name, v in vars(layout).items() if name.isupper()}
NUMBERS = {**SIZES, **OFFSETS, **CONSTANTS}


def test_python_and_c_read_the_same_layout(host_program):
    prints = "".join(f'printf("%ld ", (long){expression});' for expression in NUMBERS)
    includes = "".join(f'#include "{header}"\n' for header in HEADERS)
    program = host_program(f"#include <stddef.h>\n#include <stdio.h>\n{includes}int main() {{{prints}}}")
    assert dict(zip(NUMBERS, map(int, run([program]).stdout.split()), strict=True)) == NUMBERS
    assert OFFSETS["offsetof(Plan, version)"] == 0


def test_a_change_of_layout_comes_with_a_new_version():
    fingerprint = hashlib.sha256(repr(list(NUMBERS.values())).encode()).hexdigest()[:8]
    assert (layout.PLAN_VERSION, fingerprint) == (6, "1dc685ff")


def test_a_plan_of_another_version_is_ignored_and_the_reason_is_given(recorded, monkeypatch):
    code = """
        import ctypes
        loaded = make("cuModuleLoadData", b"poke")
        launch("poke", allocate(64), 1)
        print(*ctypes.string_at(loaded, 4))
    """

    def run_with_plan():
        with contextlib.closing(Link()) as link:
            link.listener = search = ModuleSearch([b"poke"], lambda _: None, lambda _: True)
            search.for_ptx = Offer(["poke"], image=b"copy")
            link.publish(Plan((b"poke",)))
            done = recorded(code, **link.variables)
        return bytes(done.numbers), search.refusal, done.stderr

    assert run_with_plan()[::2] == (b"copy", "")
    own = layout.PLAN_VERSION
    monkeypatch.setattr(layout, "PLAN_VERSION", own + 1)
    loaded, refusal, stderr = run_with_plan()
    assert loaded == b"poke"
    assert f"reads version {own} of the plan and the plugin writes version {own + 1}" in refusal
    assert stderr.count("another version") == 1
