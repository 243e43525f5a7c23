"""The root cause, on programs whose mistake is away from their fault."""

import re
import sys

import pytest

from helpers.paths import FAULTS, REALISTIC, ROOT
from helpers.running import as_json, in_gdb, run

pytestmark = pytest.mark.gpu
ORIGINS = ROOT / "examples" / "origins"


def root_of(result):
    root = result["faults"][0]["diagnosis"]["root"] or {}
    return root.get("kind"), root.get("line")


@pytest.mark.parametrize("name", sorted(path.name for path in ORIGINS.iterdir()))
def test_the_marked_line_is_the_root(name, build):
    source = ORIGINS / name
    lines = enumerate(source.read_text().splitlines(), 1)
    expected = next((found[1], number) for number, line in lines if (found := re.search(r"root: (\S+)", line)))
    program = [sys.executable, source] if source.suffix == ".py" else [build(source, "lineinfo", "-g")]
    assert root_of(as_json("run", "--", *program)) == expected


@pytest.mark.parametrize(
    ("source", "kind", "line"),
    [
        (REALISTIC / "wetted_cells.cu", "kernel-write", 22),
        (REALISTIC / "adapter_stream.cu", "freed", 9),
        (REALISTIC / "sample_cutoff.cu", "wrong-type", 26),
        (FAULTS / "last_store.cu", "host-copy", 14),
        (FAULTS / "late_gather.cu", "host-copy", 29),
        (FAULTS / "use_after_free.cu", "freed", 11),
    ],
    ids=lambda value: getattr(value, "stem", None),
)
def test_a_samples_root_cause_has_its_kind_and_line(source, kind, line, build):
    assert root_of(as_json("run", "--", build(source, "lineinfo", "-g"))) == (kind, line)


def test_asking_again_at_the_store_and_going_back(debugger, build, tmp_path):
    program = build(ORIGINS / "two_hops.cu")
    run(["compute-sanitizer", "--log-file", tmp_path / "log", program])
    commands = (
        "fault run",
        "fault launch --json",
        "fault origin --json",
        "print at",
        "fault origin --json",
        "fault run --json",
    )
    done = in_gdb(debugger, f"fault load {tmp_path}/log", *commands, program=[program])
    launch, first, second, back = done.results
    assert [one["name"] for one in launch["launch"]["arguments"]] == ["corners", "vertices", "out"]
    assert (root_of(first), first["stop"]["state"], root_of(second)) == (
        ("kernel-write", 8),
        "at-store",
        ("host-copy", 22),
    )
    assert ("$1 = 47" in done.said, back["stop"]["confirmed"]) == (True, True)
