"""Finds a kernel's code in a module or a program, and the variables that go with it."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from ..binary import elf, fatbin
from ..binary.cubin import Cubin
from ..binary.names import identifier, short_name
from ..model.captures import CapturedLaunch
from ..model.errors import InputError, UnavailableError, tolerated
from .replay import Replay

#: Compilers put their own tables, strings and flags among a module's variables.
_COMPILERS_OWN = re.compile(
    r"\$|__unnamed|__cudart_|__nv_|__cudafault_|_ZT[VIS]|(?:assert[A-Z]|printf[A-Z])[a-z]*_\d|_ZN08NumbaEnv"
    r"|.*__(?:errcode|tid[xyz]|ctaid[xyz])__$"
)


def cubins_for(image: bytes, architectures: set[int]) -> list[bytes]:
    """Return the cubins in a module's image that these GPUs would run."""
    if not image.startswith(fatbin.MAGIC):
        return [image] if image.startswith(elf.MAGIC) else []
    entries = fatbin.split(image)
    return [entries[n].cubin() for n in fatbin.runnable_on(entries, architectures)]


def cubin_with(kernel: str, image: bytes, architecture: int) -> Cubin | None:
    """Return the cubin that holds the kernel, or None if only the driver can read or compile the module."""
    with tolerated(UnavailableError):
        cubins = map(Cubin, cubins_for(image, {architecture}))
        return next((cubin for cubin in cubins if any(function.name == kernel for function in cubin.functions)), None)
    return None


def cubin_of(replay: Replay, launch: CapturedLaunch) -> Cubin | None:
    return cubin_with(launch.kernel, (replay.folder / launch.module).read_bytes(), replay.capture.architecture)


def writable_variables(cubin: Cubin) -> list[str]:
    """Return the names of the user's `__device__` variables, smallest first. An empty C++ object has one byte."""
    symbols = sorted(cubin.variables(), key=lambda symbol: symbol.size)
    own = (symbol for symbol in symbols if symbol.size > 1 or not symbol.name.startswith("_ZN"))
    return [symbol.name for symbol in own if not _COMPILERS_OWN.match(symbol.name)]


def variables_to_copy(image: bytes) -> list[str]:
    """Return the writable variables of a module, which are the same for each GPU that it was built for."""
    built_for = [e.architecture for e in fatbin.split(image) if e.is_cubin] if image.startswith(fatbin.MAGIC) else []
    return [name for cubin in cubins_for(image, set(built_for[-1:])) for name in writable_variables(Cubin(cubin))]


def with_code_from(path: str, replay: Replay) -> Replay:
    """Return the replay with its kernel taken from another cubin, fat binary, library or program."""
    capture, launch = replay.capture, replay.capture.launch
    new = _find_kernel(path, launch.kernel, capture.architecture)
    with tolerated(UnavailableError):
        old = Cubin((replay.folder / launch.module).read_bytes())
        if _parameter_sizes(old, launch.kernel) != _parameter_sizes(new, launch.kernel):
            raise InputError(f"{path}: its kernel takes other parameters, so capture the new build's launch instead")
    launch = replace(launch, module="module-new.cubin")
    (replay.folder / launch.module).write_bytes(new.image)
    return replace(replay, capture=replace(capture, launches=(launch, *capture.launches[1:]), error=None, site=None))


def _parameter_sizes(cubin: Cubin, kernel: str) -> list[int]:
    return [each.size for function in cubin.functions if function.name == kernel for each in cubin.parameters(function)]


def _find_kernel(path: str, kernel: str, architecture: int) -> Cubin:
    try:
        with open(path, "rb") as file:
            start = file.read(elf.HEADER_SIZE)
        is_cubin = start.startswith(elf.MAGIC) and int.from_bytes(start[18:20], "little") == elf.EM_CUDA
        cubins = list(map(Cubin, [Path(path).read_bytes()] if is_cubin else fatbin.extract_cubins(Path(path))))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnavailableError as error:
        raise InputError(f"{path}: no GPU code could be read from it, because {error}") from None
    named = [cubin for cubin in cubins if any(function.name == kernel for function in cubin.functions)]
    fitting = [c for c in named if c.architecture <= architecture and c.architecture // 10 == architecture // 10]
    if fitting:
        return max(fitting, key=lambda cubin: cubin.architecture)
    if named:
        raise InputError(f"{path}: it has {short_name(kernel)}, but no machine code for sm_{architecture}")
    if any(identifier(function.name) == identifier(kernel) for cubin in cubins for function in cubin.functions):
        raise InputError(f"{path}: its {short_name(kernel)} has another signature, so capture the new build's launch")
    raise InputError(f"{path}: it has no machine code for {short_name(kernel)}")
