"""Run by the program's Python at start-up, through PYTHONPATH: CuPy's pool has no environment switch."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _UnpoolCupy:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "cupy":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_unpool(module: Any) -> None:
                execute(module)
                module.cuda.set_allocator(None)

            spec.loader.exec_module = execute_and_unpool
        sys.meta_path.insert(0, self)
        return spec


def _run_the_hidden_one() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    spec = importlib.machinery.PathFinder.find_spec(
        "sitecustomize", [p for p in sys.path if os.path.abspath(p) != here]
    )
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _UnpoolCupy())
_run_the_hidden_one()
