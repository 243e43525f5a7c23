"""Fetch a C compiler that links against glibc 2.28 into the user's cache, and print its path."""

import platform

from cudagdb_helpers.cli.main import progress
from cudagdb_helpers.toolchain import install
from cudagdb_helpers.toolchain.programs import cache_folder

machine = platform.machine()
target = {"x86_64": "linux-64"}.get(machine, f"linux-{machine}")
folder = cache_folder() / "glibc-2.28"
compiler = folder / "bin" / f"{machine}-conda-linux-gnu-gcc"
install.fetch([f"gcc_impl_{target} 13.*", f"sysroot_{target} 2.28.*"], folder, compiler.exists, progress)
print(compiler)
