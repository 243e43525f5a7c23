"""Gives the right answer for each small faulty program."""

import json
from typing import NamedTuple

from helpers.paths import ROOT

SCHEMA = json.loads((ROOT / "cudagdb_helpers" / "result.schema.json").read_text())


class Answer(NamedTuple):
    line: int
    block: tuple
    thread: tuple
    expression: str | None
    index: int | None
    length: int | None
    cause: str


def answer(line, block, thread, *rest):
    return Answer(line, *(point if isinstance(point, tuple) else (point, 0, 0) for point in (block, thread)), *rest)


ANSWERS = {
    "off_by_one": answer(9, 3, 232, "x[i]", 1000, 1000, "past-end"),
    "stencil_halo": answer(14, (0, 2, 0), 0, "u[cell]", -129, 4096, "before-start"),
    "late_gather": answer(10, 3, 77, "rows[id]", 1003, 1000, "past-end"),
    "shared_size": answer(6, 0, 64, "partial[threadIdx.x]", 64, 64, "shared-size"),
    "misaligned": answer(6, 0, 1, "*reinterpret_cast<const float4 *>(matrix + row * width)", 30, 240, "misaligned"),
    "int_overflow": answer(7, 16, 0, "buffer[offset]", -2147483648, 2684354560, "int32-overflow"),
    "use_after_free": answer(4, 0, 0, "values[threadIdx.x]", 0, None, "stale-pointer"),
    "blames_cudafree": answer(11, 0, 0, "grid.cells[i]", 0, None, "host-pointer"),
    "device_assert": answer(7, 3, 9, "label >= 0 && label < classes", None, None, "assert"),
    "triton_unmasked": answer(11, 7, 104, "tl.load(x + offsets)", 1000, 1000, "past-end"),
    "cupy_raw": answer(8, 20, 0, "m[r * cols + c]", 600, 600, "past-end"),
    "numba_guard": answer(13, 3, 232, "values[i]", 1000, 1000, "past-end"),
    "other_tools_init": answer(6, 0, 62, "in[threadIdx.x]", 62, None, "uninitialized"),
    "other_tools_sync": answer(16, 0, 0, None, None, None, "barrier"),
}
SHAPE_ANSWERS = {
    "particles": answer(12, 2, 43, "particles[i + 1].mass", 300, 300, "past-end"),
    "macro_matrix": answer(11, (0, 4, 0), (0, 3, 0), "AT(image, row + 1, col)", 480, 480, "past-end"),
    "atomic_bins": answer(6, 2, 77, "bins[keys[i]]", 57, 50, "past-end"),
    "mid_pointer": answer(5, 0, 58, "*(half + k)", 250, 250, "past-end"),
    "null_member": answer(11, 0, 5, "mesh.weights[threadIdx.x]", 5, None, "null-pointer"),
    "local_array": answer(8, 0, 9, "stack[top]", 16, 16, "local-overrun"),
    "unsigned_wrap": answer(6, 0, 0, "in[i - 1]", 4294967295, 200, "before-start"),
    "cursor": answer(7, 0, 3, "out[cursor++]", 40, 40, "past-end"),
    "thrust_functor": answer(10, 1, 187, "from[i + 1]", 700, 700, "past-end"),
    "vector_tail": answer(7, 0, 25, "reinterpret_cast<const float4 *>(data)[quad]", 25, 25, "past-end"),
    "shared_tile": answer(9, 0, (2, 7, 0), "tile[row][threadIdx.x]", 8, 8, "past-end"),
    "row_pointer": answer(4, 0, 0, "row[col - 1]", -1, 120, "before-start"),
}
#: From a dump and a log. Only a run that records allocations has the lengths that are None here.
REALISTIC_ANSWERS = {
    "sample_cutoff": answer(28, 0, 5, "sorted_probs[rows[req] * vocab + k - 1]", 85899348459, None, "past-end"),
    "wetted_cells": answer(28, 0, 0, "pressure[probe_cell[probe]]", 1048576000, None, "past-end"),
    "wide_flux": answer(45, 2, 32, "flux(i, j, k + 2)", 731, 720, "past-end"),
}


def answered(fault):
    diagnosis = fault["diagnosis"]
    where = (fault["user_frame"] or fault)["line"], tuple(fault["block"] or ()), tuple(fault["thread"] or ())
    return Answer(*where, *(diagnosis[key] for key in ("expression", "index", "length", "cause")))


def categories(result):
    return [told["category"] for told in result["notices"]]
