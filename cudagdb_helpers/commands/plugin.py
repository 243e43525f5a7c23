"""Loads the plugin when cuda-gdb sources this file. It imports this one package, not the site-packages around it."""


def _load_cudafault(here: str) -> None:
    import importlib.util
    import os
    import sys

    if sys.version_info < (3, 8):  # noqa: UP036
        raise RuntimeError("cudafault needs a cuda-gdb with Python 3.8 or later; `cudafault setup` fetches one")
    if "cudagdb_helpers" not in sys.modules:
        package = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(here))), "__init__.py")
        spec = importlib.util.spec_from_file_location("cudagdb_helpers", package)
        assert spec
        assert spec.loader
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module("cudagdb_helpers.commands.registry").register()


_load_cudafault(__file__)
