"""Run by the program's own Python at start-up, through PYTHONPATH, for what no environment variable can do."""

import contextlib
import functools
import importlib.util
import os
import sys
from typing import Any, Callable, Dict

_HERE = os.path.dirname(os.path.abspath(__file__))


def _unpool_cupy(cupy: Any) -> None:
    cupy.cuda.set_allocator(None)


def _tell_spawned_rank(spawn: Any) -> None:
    """mp.spawn passes a worker its rank only as an argument."""
    start = getattr(spawn, "_wrap", None)
    if start is None:
        return

    @functools.wraps(start)
    def start_as_rank(function: Any, rank: int, *rest: Any, **options: Any) -> Any:
        os.environ["CUDAFAULT_RANK"] = str(rank)
        return start(function, rank, *rest, **options)

    spawn._wrap = start_as_rank


def _sibling(name: str) -> Any:
    """A module of this folder, which is no longer on the program's path."""
    spec: Any = importlib.util.spec_from_file_location(f"_cudafault_{name}", os.path.join(_HERE, f"{name}.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _check_indices(torch: Any) -> None:
    _sibling("indices").install(torch, _sibling("frames"))


def _share_without_pool(storages: Any) -> None:
    with contextlib.suppress(AttributeError):  # a PyTorch that is built differently is left as it is
        _sibling("sharing").install(storages)


class _AfterImport:
    def __init__(self, actions: "Dict[str, Callable[[Any], None]]") -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        action = self._actions.pop(name, None)  # so that the search below passes this finder by
        if action is None:
            return None
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._actions[name] = action
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    action(module)

            spec.loader.exec_module = execute_and_act
        return spec


def _answer_with_stacks() -> None:
    """runner/python_stacks.py sends this signal to a process that hangs. faulthandler needs no lock to answer."""
    folder = os.environ.get("CUDAFAULT_JOURNALS")
    if folder:
        with contextlib.suppress(ImportError, OSError, RuntimeError):
            import faulthandler
            import signal

            file = os.open(os.path.join(folder, "python-stacks.txt"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            faulthandler.register(signal.SIGRTMAX - 3, file)


def _start() -> None:
    actions: Any = {"torch.multiprocessing.spawn": _tell_spawned_rank}
    if os.environ.get("CUDAFAULT_UNPOOLED"):
        actions.update({"cupy": _unpool_cupy, "torch.storage": _share_without_pool})
    if os.environ.get("CUDAFAULT_CHECK_INDICES"):
        actions["torch"] = _check_indices
    sys.meta_path.insert(0, _AfterImport(actions))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    if os.environ.get("CUDAFAULT_PLUGIN"):
        with contextlib.suppress(ImportError, AttributeError):  # no ctypes, or no recorder
            _sibling("frames").install()
    _answer_with_stacks()
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the one that this file hides
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)


_start()
