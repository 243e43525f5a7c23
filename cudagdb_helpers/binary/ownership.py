"""Decides whether a frame is the user's code or a library's, by where its file lies, unless the user has said."""

from __future__ import annotations

import contextlib
import os
import re
from contextvars import ContextVar
from functools import lru_cache
from typing import Iterable, Iterator, NamedTuple, Protocol, Sequence, TypeVar

from ..model.errors import tolerated
from ..model.reports import Frame
from .names import identifier, short_name

_INSTALLED = re.compile(
    r"/(?:site|dist)-packages/|/lib(?:64)?/python\d[\d.t]*/|^/(?:usr/(?:local/)?)?(?:include|lib|lib64)/"
    r"|^/opt/(?:[^/]+/){1,6}(?:include|lib|lib64)/|/targets/[\w-]+/include/|CUDA/v[\d.]+/|^/nix/store/|/opt/spack/"
    r"|(?:/cuda[-/][\d.]+|/usr/local/cuda|/cuda(?=/bin/))/(?:bin/\.\./)?include/|/include/c\+\+/|/compute-sanitizer/"
    r"|/(?:(?:mini|ana)conda\d?|miniforge\d?|(?:micro)?mamba|\.conda|\.pixi|\.local)/(?:envs/[^/]+/)?(?:include|lib)/"
    r"|/(?:\.conan2?|vcpkg_installed)/"
)
# These run the user's code on the host. On a device stack, which has nothing else, generated kernels are the user's.
_RUNTIME = re.compile(
    r"^<|/torchinductor_[^/]*/|/\.(?:triton|cupy)/|/recorder/startup/|/cudagdb_helpers/pytest_plugin/|/__triton_launcher"
    r"|/te?mp\b.*/(?:[A-Za-z_]\w*\.){2,}\w+_\w{8}\.py$"  # a temporary file that a package named after its module
    r"|/(?:python[\d.]*|pytest|py\.test|torchrun)$"
    r"|/lib(?:python3|cu[a-zA-Z]*[._]|nv|sanitizer|ffi|stdc\+\+|c\.so)[^/]*$"
)
_VENDORED = re.compile(r"/(?:(?:third|3rd)[-_]?party|_deps|vendored|submodules|subprojects)(?=/)", re.IGNORECASE)
_MAYBE_VENDORED = re.compile(r"/(?:extern|externals?|vendor|deps)(?=/)", re.IGNORECASE)  # disks have these names too
_PROJECT_FILES = (".git", "CMakeLists.txt", "Makefile", "meson.build", "setup.py", "pyproject.toml")
_CLIENTS = ("examples", "example", "samples", "tutorials")  # these use their project as anyone else would
# These recognise the CUDA toolkit's code in a frame whose folder is unknown, as in most logs.
_TOOLKIT_FUNCTION = re.compile(
    r"(?:thrust|cub|cuda|std|cooperative_groups|nvcuda|__gnu_cxx)::|__(?!main__|nv_dl_|nv_hdl_)[a-z]\w*$"
    r"|atomic(?:Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)\w*$"
)
_TOOLKIT_HEADER = re.compile(
    r"(?:sm_\d+_\w+|device_(?:atomic_)?functions|cuda_(?:fp|bf)\d+|vector_functions|math_functions)\.h(?:pp)?$"
)
_IN_CUDA = re.compile(
    r"(?:^|\s)(?:cu(?:da)?[A-Z]\w*[ <(]|__|_start |libcudart_static)|\blib(?:cuda|cudart|sanitizer[\w-]*|c)[.-][^/]*$"
)
_LAUNCHER = re.compile(  # the frames that launch a kernel for Triton, Inductor and Numba, as `file:function`
    r"driver\.py:(?:__call__|launch_kernel)$|jit\.py:(?:run|<lambda>)$|compiler\.py:runner$"
    r"|autotuner\.py:(?:run|_bench|kernel_call|benchmark|<dictcomp>)$|testing\.py:do_bench$|triton_heuristics\.py:"
    r"|static_cuda_launcher\.py:|<string>:launcher$|dispatcher\.py:(?:launch|call|__call__)$"
)


class HasLocation(Protocol):
    @property
    def function(self) -> str | None: ...
    @property
    def file(self) -> str | None: ...


P = TypeVar("P", bound=HasLocation)


class Overrides(NamedTuple):
    """Holds the files and folders that the user has assigned. Each matches whole parts of a path, anywhere in it."""

    libraries: Sequence[str] = ()
    own: Sequence[str] = ()


_overrides: ContextVar[Overrides] = ContextVar("overrides")


def adopt(overrides: Overrides) -> None:
    """Use these overrides for the rest of this thread's life, or of the enclosing `overridden`."""
    _overrides.set(overrides)


@contextlib.contextmanager
def overridden(overrides: Overrides) -> Iterator[None]:
    token = _overrides.set(overrides)
    try:
        yield
    finally:
        _overrides.reset(token)


def spellings(given: Iterable[str]) -> list[str]:
    """Return each path as given, to match another machine's, and also as an absolute path if it exists here."""
    paths = [os.path.normpath(path) for path in given]
    return list(dict.fromkeys([*paths, *(os.path.abspath(path) for path in paths if os.path.exists(path))]))


def _end_of(part: str, path: str) -> int:
    whole, wanted = f"/{path.strip('/')}/", f"/{part.strip('/')}/".replace("//", "/")
    at = (0 if whole.startswith(wanted) else -1) if part.startswith("/") else whole.rfind(wanted)
    return at + len(wanted) if at >= 0 else 0


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/")


def _override_for(path: str) -> bool | None:
    """Return whether the override that ends furthest along the path calls it a library, or None if none matches."""
    libraries, own = _overrides.get(Overrides())
    path = os.path.normpath(path)
    library_end, own_end = (max((_end_of(part, path) for part in parts), default=0) for parts in (libraries, own))
    return library_end > own_end if library_end or own_end else None


def has_overrides() -> bool:
    return any(_overrides.get(Overrides()))


def is_assigned(path: str) -> bool:
    return _override_for(_with_slashes(path)) is not None


def is_installed(path: str | None) -> bool:
    """Return whether a host file or binary lies where libraries, interpreters and their generated code do."""
    path = _with_slashes(path or "")
    override = _override_for(path) if path else False
    return bool(_RUNTIME.search(path)) or _in_library_folder(path) if override is None else override


def is_library(function: str | None, file: str | None, user_file: str | None = None) -> bool:
    """Return whether a frame is a library's. A known `user_file` tells the user's include tree from another's."""
    path = _with_slashes(file or "")
    if path and (override := _override_for(path)) is not None:
        return override
    is_toolkit_header = _TOOLKIT_HEADER.match(os.path.basename(path))
    if is_toolkit_header or _in_library_folder(path) or _LAUNCHER.match(f"{path}:{function}"):
        return True
    if user_file and _is_in_other_project(path, _with_slashes(user_file)):
        return True
    return bool(function and not path.endswith((".cu", ".py")) and _TOOLKIT_FUNCTION.match(short_name(function)))


def user_file(frames: Sequence[HasLocation]) -> str | None:
    """Return the outermost file that is the user's, whichever project they are working on."""
    files = (frame.file for frame in reversed(frames) if not is_library(frame.function, frame.file))
    return next((file for file in files if file and "/include/" not in _with_slashes(file)), None)


def own_frames(frames: Sequence[P], callers: Sequence[HasLocation] = ()) -> list[P]:
    """Return the user's frames of a stack, innermost first. For a kernel's stack, `callers` are the host's frames."""
    known = user_file(frames) or user_file(callers)
    return [frame for frame in frames if not is_library(frame.function, frame.file, known)]


def named_callers(stack: Sequence[Frame], kernel: str | None = None) -> list[Frame]:
    """Return a sanitizer's host frames beyond CUDA and the kernel's stub: the user's own, or else the libraries'."""
    named = [frame for frame in stack if frame.function and not _IN_CUDA.search(f"{frame.function} {frame.module}")]
    named = [frame for frame in named if not kernel or identifier(frame.function) != identifier(kernel)]
    own = [frame for frame in named if not (is_library(frame.function, frame.file) or is_installed(frame.module))]
    return own or named


def _in_library_folder(path: str) -> bool:
    """Return whether the path is installed, or in a folder of third-party code that the user is not working in."""
    if _INSTALLED.search(path):
        return True
    folders = [path[: match.end()] for match in _VENDORED.finditer(path)]
    folders += [path[: m.end()] for m in _MAYBE_VENDORED.finditer(path) if _may_be_project(path[: m.start()])]
    with tolerated(OSError):
        folders = [folder for folder in folders if not (os.getcwd() + "/").startswith(folder + "/")]
    return bool(folders)


@lru_cache(maxsize=1024)
def _may_be_project(folder: str) -> bool:
    if not os.path.isdir(folder or "/"):
        return folder.count("/") > 1
    return any(os.path.exists(f"{folder}/{name}") for name in _PROJECT_FILES)


def _is_in_other_project(path: str, own: str) -> bool:
    project, is_included, _ = os.path.normpath(path).rpartition("/include/")
    if not is_included or not (os.path.isabs(path) and os.path.isabs(own)):
        return False
    project = _repository(project) or project
    inside = os.path.relpath(own, project or "/").split("/")[0]
    return inside == ".." or inside in _CLIENTS


@lru_cache(maxsize=1024)
def _repository(folder: str) -> str | None:
    if os.path.exists(f"{folder}/.git"):
        return folder
    parent = os.path.dirname(folder)
    return _repository(parent) if parent != folder else None
