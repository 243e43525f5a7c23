"""In cuda-gdb: `source plugin/plugin.py`. Nothing needs to be installed."""

import os
import runpy

runpy.run_path(
    os.path.join(
        os.path.dirname(os.path.dirname(os.path.realpath(__file__))), "cudagdb_helpers", "commands", "plugin.py"
    )
)
