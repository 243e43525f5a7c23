"""Says how the recorder's shared library is built, and finds it."""

from pathlib import Path

from ..model.plan_layout import HEADERS
from ..toolchain.building import Artifact, find_built

SOURCES = Path(__file__).resolve().with_name("native")
NAME, SCAN_CODE = "libcudafault.so", SOURCES / "scan.ptx"
# It links its own unwinder, since preloading the system's libgcc_s would displace the program's newer one.
_FLAGS = "-std=gnu11 -O2 -ftree-vectorize -shared -fPIC -fvisibility=hidden -static-libgcc -pthread".split()
RECORDER = Artifact(SOURCES.with_name(NAME), (*sorted(SOURCES.iterdir()), *HEADERS), _FLAGS)


def find_library() -> Path:
    return find_built(RECORDER)
