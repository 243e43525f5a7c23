"""Reads and writes `.launch` files, good and bad, with no GPU. The sample is a real capture of late_gather.cu."""

import ast
import itertools
import json
import random
import shutil
import zipfile
from dataclasses import replace

import jsonschema
import pytest

from cudagdb_helpers.capture import archive, manifest, script
from cudagdb_helpers.model.blocks import merged
from cudagdb_helpers.model.captures import Capture, CapturedLaunch, FaultSite, NanTrail, Piece, Value, Variable
from cudagdb_helpers.model.errors import InputError
from cudagdb_helpers.model.reports import Allocation
from helpers.paths import DATA, FAULTS
from helpers.running import as_json, cudafault, in_gdb
from helpers.terminal import Terminal
from helpers.tools import capability

SAMPLE = DATA / "saved" / "late_gather.launch"
ODD_VALUES = [None, True, -1, 0, 1 << 64, 1.5, "", "../x", "a b", "x\nmap 0 1", "\x1b[2J", "é", [], [[]], {}]
without_gpu = pytest.mark.skipif(bool(capability()), reason="it would be replayed here")


def blocks(rng):
    return tuple(Allocation(rng.randrange(1, 1 << 47), rng.randrange(1, 1 << 30)) for _ in range(rng.randrange(4)))


def coords(rng):
    return tuple(rng.randrange(1, 64) for _ in range(3))


def any_capture(rng):
    launches = tuple(
        CapturedLaunch(
            rng.randrange(1, 1 << 40), rng.randrange(9), f"_Z{n}k", "module-3.cubin", coords(rng), coords(rng),
            rng.randrange(1 << 17), ((4, *coords(rng)),) * rng.randrange(2), rng.randbytes(rng.randrange(99)),
            blocks(rng), blocks(rng), (Variable("shift", "variable-7f00.npy"),) * rng.randrange(2), ("old",) * n,
        )
        for n in range(rng.randrange(1, 4))
    )  # fmt: skip
    site = rng.choice([None, FaultSite("_Z1k", 96), FaultSite("_Z1k", 96, coords(rng), coords(rng))])
    pieces = tuple(Piece(block, f"memory-{block.start:x}-{block.size}.npy") for block in blocks(rng))
    error, is_after_fault = rng.choice([None, 700, 710]), rng.random() < 0.5
    trail = NanTrail(Allocation(4096, 64), 2, 4100, 3, (8192,), site, rng.choice([None, 512]), site, (Value(8, 2, 0),))
    silent = rng.choice([(), (trail,), (None, "racecheck")])
    return Capture(launches, 90, error, is_after_fault, site, pieces, *(blocks(rng) for _ in range(4)), *silent)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def rewritten(path, change):
    """Write the sample with its members changed."""
    with zipfile.ZipFile(SAMPLE) as original, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
        members = {name: original.read(name) for name in original.namelist()}
        change(members)
        for name, data in members.items():
            copy.writestr(name, data)
    return path


def with_manifest(**changes):
    def change(members):
        members["manifest.json"] = json.dumps({**json.loads(members["manifest.json"]), **changes})

    return change


@pytest.mark.parametrize("seed", range(40))
def test_a_manifest_comes_back_whole_and_fits_its_schema(seed):
    capture = any_capture(random.Random(seed))
    jsonschema.validate(json.loads(manifest.to_json(capture)), manifest.SCHEMA)
    assert manifest.from_json(manifest.to_json(capture).encode()) == capture


@pytest.mark.parametrize("seed", range(20))
def test_a_changed_manifest_is_refused_if_the_schema_refuses_it_and_adds_no_line_to_the_script(seed):
    rng, validator = random.Random(seed), jsonschema.Draft202012Validator(manifest.SCHEMA)
    for _ in range(15):
        changed = json.loads(manifest.to_json(any_capture(rng)))
        holder, key = rng.choice(list(places_in(changed)))
        holder[key] = rng.choice(ODD_VALUES)
        try:
            capture = manifest.from_json(json.dumps(changed).encode())
        except InputError:
            assert not validator.is_valid(changed)
            continue
        assert validator.is_valid(changed)
        lines = script.text_for(capture, [capture.launch], script.Source()).splitlines()
        assert ([line.split()[0] for line in lines].index("launch"), len(lines[-1].split())) == (len(lines) - 1, 10)


@pytest.mark.parametrize("seed", range(20))
def test_merged_blocks_cover_the_same_pages(seed):
    rng = random.Random(seed)
    given = [Allocation(rng.randrange(400), rng.randrange(1, 40)) for _ in range(rng.randrange(9))]
    runs = merged(given, 16)
    assert {at // 16 for b in given for at in range(b.start, b.end)} == {
        page for run in runs for page in range(run.start // 16, run.end // 16)
    }
    assert all(first.end < second.start for first, second in itertools.pairwise(runs))


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_file_is_refused_or_gives_the_same_capture(seed, tmp_path):
    rng, data = random.Random(seed), bytearray(SAMPLE.read_bytes())
    at = rng.choice([rng.randrange(len(data)), len(data) - rng.randrange(1, 900)])
    data[at : at + 1 if seed % 3 else None] = bytes([data[at] ^ 1 << rng.randrange(8)])
    (path := tmp_path / "k.launch").write_bytes(data)
    (folder := tmp_path / "unpacked").mkdir()
    try:
        capture = archive.unpack(str(path), folder).capture
    except InputError as error:
        capture = str(error).partition(": ")[0]
    assert capture in (str(path), manifest.from_json(zipfile.ZipFile(SAMPLE).read("manifest.json")))


def test_each_buffer_is_a_numpy_file():
    with zipfile.ZipFile(SAMPLE) as zipped:
        for piece in json.loads(zipped.read("manifest.json"))["pieces"]:
            data = zipped.read(piece["file"])
            start = 10 + int.from_bytes(data[8:10], "little")
            assert (data[:8], start % 64, len(data) - start) == (b"\x93NUMPY\1\0", 0, piece["size"])
            assert ast.literal_eval(data[10:start].decode()) == {
                "descr": "|u1",
                "fortran_order": False,
                "shape": (piece["size"],),
            }


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (with_manifest(format=2), "upgrade cudafault"),
        (with_manifest(pieces=[{"start": 1, "size": 1, "file": "../outside.npy"}]), "bad value at .pieces[0].file"),
        (lambda members: members.pop("module-own.cubin"), "has no module-own.cubin"),
        (lambda members: members.update({"manifest.json": b" " * (17 << 20)}), "larger than the 16,777,216 bytes"),
        (lambda members: members.update({"manifest.json": b"[" * 100_000}), "not JSON"),
        (lambda members: members.update({"job.journal": b"text"}), "journal is damaged"),
        (lambda members: members.update({min(n for n in members if "memory" in n): b"short"}), "is not an array of"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(change, said, tmp_path):
    done = cudafault("replay", rewritten(tmp_path / "k.launch", change), "--export", tmp_path / "out")
    assert (done.returncode, said in done.stderr, sorted(tmp_path.iterdir())) == (2, True, [tmp_path / "k.launch"])


def test_a_file_that_unpacks_beyond_the_limit_is_refused_unread(monkeypatch, tmp_path):
    monkeypatch.setattr(archive, "MAX_BYTES", 1 << 20)
    with pytest.raises(InputError, match="may be at most"):
        archive.unpack(str(SAMPLE), tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_unfinished_file_is_deleted(tmp_path):
    writer = archive.Writer(tmp_path / "k.launch")
    writer.add_array("memory-1-3.npy", 3, [b"abc"])
    writer.close()
    assert not list(tmp_path.iterdir())


def test_explain_needs_no_gpu_and_takes_any_name(tmp_path):
    (fault,) = as_json("explain", shutil.copy(SAMPLE, tmp_path / "my crash.zip"))["faults"]
    assert (fault["block"], fault["thread"], fault["diagnosis"]["index"]) == ([3, 0, 0], [77, 0, 0], 1003)
    assert (fault["launch"]["number"], fault["capture"]) == (3, str(tmp_path / "my crash.zip"))


def test_an_export_holds_only_what_a_replay_needs(tmp_path):
    assert cudafault("replay", SAMPLE, "--export", tmp_path / "out").returncode == 0
    names = {path.name.partition("-")[0] for path in (tmp_path / "out").iterdir()}
    assert (names, (tmp_path / "out").stat().st_mode & 0o77) == ({"replayer.c", "launch.txt", "module", "memory"}, 0)
    assert not any(path.stat().st_mode & 0o77 for path in (tmp_path / "out").iterdir())
    assert "not an empty folder" in cudafault("replay", SAMPLE, "--export", tmp_path / "out").stderr


def test_the_kernel_is_taken_from_a_new_build(cubin_of, tmp_path):
    (fixed := tmp_path / "fixed.cubin").write_bytes(cubin_of(FAULTS / "late_gather.cu", "-G").image)
    assert cudafault("replay", SAMPLE, "--with", fixed, "--export", tmp_path / "out").returncode == 0
    assert (tmp_path / "out" / "module-new.cubin").read_bytes() == fixed.read_bytes()


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("__global__ void other() {}", "no machine code for gather"),
        ("__global__ void gather() {}", "another signature"),
    ],
)
def test_a_build_without_the_kernel_is_refused(source, said, cubin_of, tmp_path):
    (tmp_path / "k.cu").write_text(source)
    (tmp_path / "k.cubin").write_bytes(cubin_of(tmp_path / "k.cu").image)
    done = cudafault("replay", SAMPLE, "--with", tmp_path / "k.cubin")
    assert (done.returncode, said in done.stderr) == (2, True)


def test_a_script_gives_true_bounds_and_maps_whole_pages():
    capture = manifest.from_json(zipfile.ZipFile(SAMPLE).read("manifest.json"))
    launch = replace(capture.launch, buffers=(Allocation((64 << 20) - 40, 36),))
    lines = script.text_for(capture, [launch], script.Source()).splitlines()
    assert lines[1:4] == ["reserve 0x2000000 0x2000000", "map 0x3e00000 0x200000", "buffer 0x3ffffd8 0x24"]


@without_gpu
def test_replay_says_which_gpu_it_needs(debugger):
    done = cudafault("replay", SAMPLE)
    assert (done.returncode, "needs a GPU of compute capability 9.0" in done.stderr) == (3, True)


def test_the_plugin_loads_a_capture_and_gives_the_users_program_back(debugger):
    log = DATA / "logs" / "late_gather.debug.memcheck.log"
    commands = f"fault load {SAMPLE} --json", "info inferiors", f"fault load {log}", "info inferiors"
    done = in_gdb(debugger, *commands, program=[shutil.which("true")])
    programs = [line.split()[-1].rpartition("/")[2] for line in done.stdout.splitlines() if "<null>" in line]
    assert (done.results[0]["faults"][0]["thread"], programs) == ([77, 0, 0], ["cudafault-replay", "true"])


@without_gpu
def test_the_guide_shows_what_a_capture_holds(debugger, tmp_path):
    with Terminal("guide", SAMPLE, cwd=tmp_path, NO_COLOR="1") as terminal:
        assert "rows[1003]" in terminal.expect("[Enter: quit]")
        assert terminal.finish("") == 1


def test_an_assert_whose_text_is_lost_is_still_a_fault(tmp_path):
    def change(members):
        with_manifest(error=710)(members)
        del members["result.json"]

    (fault,) = as_json("explain", rewritten(tmp_path / "k.launch", change))["faults"]
    assert (fault["kind"], fault["launch"]["number"]) == ("assert", 3)
