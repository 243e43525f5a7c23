"""Sets up what no environment variable can. The program's own Python imports it at start-up, through PYTHONPATH."""

# ruff: noqa: E402

import sys

_IMPORTED_BEFORE = set(sys.modules)

import contextlib
import functools
import importlib.util
import os
from typing import Any, Callable, Dict

_HERE = os.path.dirname(os.path.abspath(__file__))
_FIRST_DESCRIPTOR = 200  # the program's own files keep the numbers that they would have had


def _unpool_jax(client: Any) -> None:
    """Turn JAX's pool off even if the script chooses an allocator after the environment has been set."""
    choose = getattr(client, "generate_pjrt_gpu_plugin_options", None)
    if choose:
        client.generate_pjrt_gpu_plugin_options = lambda: {**choose(), "allocator": "cuda_async", "preallocate": False}


def _ask_cupy_for_lines(compiler: Any) -> None:
    """Have the user's own raw kernels compiled with line information, which leaves their machine code as it is."""
    compile_module = getattr(compiler, "_compile_module_with_cache", None)
    if compile_module is None:
        return

    @functools.wraps(compile_module)
    def with_lines(source: str, options: Any = (), *rest: Any, **named: Any) -> Any:
        is_own = "-packages" not in sys._getframe(1).f_code.co_filename and "cupy/carray.cuh" not in source
        has_lines = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"} & set(options)
        return compile_module(source, (*options, "-lineinfo") if is_own and not has_lines else options, *rest, **named)

    compiler._compile_module_with_cache = with_lines


def _tell_spawned_rank(spawn: Any) -> None:
    """Put an mp.spawn worker's rank, which it gets only as an argument, into its environment."""
    start = getattr(spawn, "_wrap", None)
    if start is None:
        return

    @functools.wraps(start)
    def start_as_rank(function: Any, rank: int, *rest: Any, **options: Any) -> Any:
        os.environ["CUDAFAULT_RANK"] = str(rank)
        return start(function, rank, *rest, **options)

    spawn._wrap = start_as_rank


def _sibling(name: str) -> Any:
    """Import a module of this folder, which is no longer on the program's path."""
    if f"_cudafault_{name}" in sys.modules:
        return sys.modules[f"_cudafault_{name}"]
    spec: Any = importlib.util.spec_from_file_location(f"_cudafault_{name}", os.path.join(_HERE, f"{name}.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _adapt(sibling: str, function: str, module: Any) -> None:
    """Call a sibling module's function on a framework's module, unless that is built differently or has no recorder."""
    with contextlib.suppress(AttributeError, ImportError):
        getattr(_sibling(sibling), function)(module)


def _prepare_pytorch(torch: Any) -> None:
    if os.environ.get("CUDAFAULT_UNPOOLED"):
        _adapt("pool", "install", torch)
    if os.environ.get("CUDAFAULT_CHECK_INDICES"):
        _sibling("indices").install(torch, _sibling("frames"))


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
    """Write every thread's stack on the signal that runner/hang/python_stacks.py sends, with no need of the GIL."""
    folder = os.environ.get("CUDAFAULT_JOURNALS")
    if folder:
        with contextlib.suppress(ImportError, OSError, RuntimeError):
            import faulthandler
            import fcntl
            import signal

            low = os.open(os.path.join(folder, "python-stacks.txt"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            try:
                faulthandler.register(signal.SIGRTMAX - 3, fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR))
            finally:
                os.close(low)


def _start() -> None:
    actions: Any = {"torch.multiprocessing.spawn": _tell_spawned_rank}
    if os.environ.get("CUDAFAULT_UNPOOLED") or os.environ.get("CUDAFAULT_CHECK_INDICES"):
        actions["torch"] = _prepare_pytorch
    if os.environ.get("CUDAFAULT_UNPOOLED"):
        actions["cupy"], actions["jaxlib.xla_client"] = lambda cupy: cupy.cuda.set_allocator(None), _unpool_jax
        actions["cupy.cuda.compiler"] = _ask_cupy_for_lines
        actions["torch.storage"] = functools.partial(_adapt, "sharing", "install")
        actions["torch._inductor.cudagraph_trees"] = functools.partial(_adapt, "pool", "install_in_graph_trees")
    sys.meta_path.insert(0, _AfterImport(actions))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    _answer_with_stacks()
    if os.environ.get("CUDAFAULT_PLUGIN") or os.environ.get("CUDAFAULT_KEEPER"):
        with contextlib.suppress(ImportError, AttributeError):  # no ctypes, or no recorder
            _sibling("frames").install(_sibling("generated"))
        actions["jax._src.pallas.triton.lowering"] = functools.partial(_adapt, "pallas", "install")
    for name in set(sys.modules) - _IMPORTED_BEFORE:  # the program may have a `signal.py` of its own
        if not name.startswith("_cudafault_"):
            del sys.modules[name]
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):  # the one that this file hides
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)


_start()
