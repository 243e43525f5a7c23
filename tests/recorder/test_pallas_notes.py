"""A Pallas kernel's launch gets the arrays and lines of the version that it ran, and of no other."""

import pytest

from cudagdb_helpers.diagnosis.launch.python_notes import inspection_of
from cudagdb_helpers.model.events import EventKind
from helpers.running import GUARDED

XLA = """
int cuLaunchKernel(long, long, long, long, long, long, long, long, long, void *, void *);
int start(long kernel, long blocks, long first) {
  long zero = 0, *parameters[] = {&first, &zero, &zero};
  return cuLaunchKernel(kernel, blocks, 1, 1, 32, 1, 1, 0, 0, parameters, 0);
}
"""
#: `lowered` stands for JAX's lowering of a kernel with one array, and `by_xla` for its launch.
JOB = """
        import driver, os, sys
        def lowered(rows, blocks=2, line=7, name="fine_2"):
            array = {"name": "x_ref", "dtype": "float32", "item_size": 4, "shape": [rows, 8]}
            read = {"file": "/job.py", "line": line, "function": "f", "indexes": True, "argument": 0, "access": "read"}
            version = rows and {"grid": [blocks, 1, 1], "arrays": [array], "lines": [read]}
            pallas._note(name, version)
        def by_xla(rows, blocks=2):
            kernel = make("cuModuleGetFunction", driver._modules[-1], b"fine")
            ctypes.CDLL(os.environ["XLA"]).start(*map(ctypes.c_long, (kernel, blocks, allocate(32 * rows))))
        pallas = sys.meta_path[0].find_spec.__func__.__globals__["_sibling"]("pallas")
"""


@pytest.fixture
def seen(recorded, cc, tmp_path):
    """Return a function that runs code, and gives the shapes and the lines that are known of its last launch."""
    (tmp_path / "xla.c").write_text(XLA)
    cc("-shared", "-fPIC", tmp_path / "xla.c", "-o", tmp_path / "xla_plugin.so")

    def run_it(code):
        variables = {"CUDAFAULT_KEEPER": str(tmp_path), "XLA": str(tmp_path / "xla_plugin.so")}
        timeline = recorded(f"{JOB}        {code}", GUARDED, **variables).timeline
        inspection = inspection_of(timeline, next(timeline.newest_first([EventKind.LAUNCH])))
        return [(each.name, each.shape) for each in inspection.tensors], [each.frame.line for each in inspection.model]

    return run_it


@pytest.mark.parametrize(
    ("code", "rows", "lines"),
    [
        pytest.param("lowered(4); by_xla(4)", 4, [7], id="one version"),
        pytest.param("lowered(4); lowered(6, blocks=3); by_xla(6, blocks=3)", 6, [7], id="told by the grid"),
        pytest.param("lowered(4); lowered(6); by_xla(4)", 4, [7], id="told by the buffer"),
        pytest.param("lowered(4); lowered(6); by_xla(6)", None, [7], id="either shape fits"),
        pytest.param("lowered(4); lowered(4, line=9); by_xla(4)", 4, [], id="two kernels of one name"),
        pytest.param("lowered(4); lowered(None); by_xla(4)", None, [], id="a version is not understood"),
        pytest.param("[lowered(4, blocks=n) for n in range(40)]; by_xla(4)", None, [], id="too many versions"),
        pytest.param("lowered(4, name='finer'); by_xla(4)", None, [], id="another name"),
        pytest.param("lowered(4); launch('fine', allocate(128), 0, 0)", None, [], id="not XLA's launch"),
    ],
)
def test_only_what_is_certain_is_said(code, rows, lines, seen):
    assert seen(code) == ([("x_ref", (rows, 8))] if rows else [], lines)
