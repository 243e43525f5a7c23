"""Builds the recorder and the replayer into the wheel. Everything else is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent))

from cudagdb_helpers.capture.replay import REPLAYER
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.recorder.library import RECORDER
from cudagdb_helpers.toolchain.building import compile_to


class BuildWithCParts(build_py):
    def run(self) -> None:
        super().run()
        try:
            for artifact in () if self.editable_mode else (RECORDER, REPLAYER):
                compile_to(Path(self.build_lib, *artifact.bundled.parts[-3:]), artifact)
        except UnavailableError as error:
            self.warn(f"The recorder and the replayer are left to be built on first use: {error}")


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class WithMachineCode(Distribution):
    def has_ext_modules(self) -> bool:
        return True


setup(distclass=WithMachineCode, cmdclass={"build_py": BuildWithCParts, "bdist_wheel": WheelForAnyPython})
