"""Implements `cudafault demo`, which explains a bundled off-by-one: live, or else from a real dump and capture."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from ..model.errors import FaultError
from ..model.explanation import Explanation
from ..render.fault.launch import replay_command
from ..render.formats import text
from ..render.formats.colour import for_stream
from ..render.formats.for_tools import formatted
from ..render.result import result_of
from ..runner.explain import captures, inputs
from ..runner.options import Options
from ..runner.run import investigation
from ..toolchain import install, tools
from ..toolchain.programs import find_tool

BUNDLE = Path(__file__).resolve().parents[1] / "demo"
CAPTURE = str(BUNDLE / "saxpy.launch")


def _live(options: Options, compiler: str) -> Explanation:
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        program = str(Path(folder, "off_by_one"))
        command = [compiler, "-arch=native", "-g", "-G", str(BUNDLE / "off_by_one.cu"), "-o", program]
        built = subprocess.run(command, capture_output=True, text=True, check=False)
        if built.returncode:
            raise FaultError(f"nvcc could not build the demo: {built.stderr.strip()[-300:]}")
        return investigation.run([program], replace(options, commands=["warp indices", "warp print i < n, x[i - 1]"]))


def _capture() -> str:
    lines = [
        "",
        "With a GPU, `cudafault run --out DIR` keeps the guilty launch in a file.",
        "This real one holds all that it needs to run again:",
        "",
        *text.headed(captures.contents(CAPTURE)),
        "",
        "With an H100 or H200, this runs it alone and stops on that thread:",
        f"  {replay_command(CAPTURE)}",
    ]
    return text.lines_to_text(lines)


def demo(options: Options) -> int:
    if tools.debugger_with_python(options.cuda_gdb) is None:
        options = replace(options, cuda_gdb=install.fetch_debugger(install.DEFAULT_VERSION, options.say))
    options, compiler = replace(options, sources=[str(BUNDLE)]), find_tool("nvcc")
    has_gpu = tools.versions(None)["GPU"] is not None
    compiler = compiler if has_gpu and tools.sanitizer() else None
    if compiler:
        print("Live, on this machine's GPU: cudafault run -- ./off_by_one\n", flush=True)
        explanation = _live(options, compiler)
    else:
        lacking = "nvcc or compute-sanitizer" if has_gpu else "GPU"
        print(f"No {lacking} here, so this is a real dump from an H100: cudafault explain LOG DUMP\n", flush=True)
        bundled = [str(BUNDLE / f"off_by_one.debug.{name}") for name in ("memcheck.log", "stopped.core.xz")]
        explanation = inputs.explain_evidence(bundled, replace(options, commands=["warp indices"]))
    print(for_stream(formatted(result_of(explanation)), sys.stdout))
    if not explanation.examined:
        raise FaultError("the demo did not reach the thread; `cudafault doctor` says why")
    if not compiler:
        print(_capture())
    return 0
