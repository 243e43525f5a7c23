"""A crash in host code, as a fault in a result."""

from __future__ import annotations

from typing import Sequence

from ...diagnosis.location import device_frames
from ...model import results
from ...model.facts import Fact
from ...model.reports import Frame, Record
from ...model.results import Result
from ...source.locate import Sources
from .certainty import missing
from .fault_json import located, source_result

_IN_DRIVER = "It is inside the driver: a bad host pointer passed to CUDA, or an earlier kernel's fault surfacing late."


def crash_result(signal_name: str, backtrace: Fact[Sequence[Frame]], sources: Sources) -> Result:
    frames, record = backtrace.value or (), Record("host-crash")
    diagnosis = results.diagnosis("report" if backtrace.gap else "live", f"Host crash ({signal_name})")
    diagnosis["details"] = [
        "The program crashed in host code, not in a kernel.",
        *missing("Its backtrace is", backtrace.gap),
    ]
    diagnosis["details"] += [_IN_DRIVER] if frames and "libcuda" in (frames[0].module or "") else []
    diagnosis["next"] = "Check that no device pointer is dereferenced on the host; build with -g for file and line."
    own = frames[device_frames.user_depth(frames, sources)] if frames else Frame()
    source = sources.get(own.file)
    diagnosis["source"] = source_result(device_frames.excerpt(source, own.line)) if source and own.line else None
    return results.result("fault", [located(record, device_frames.locate(record, frames, sources), diagnosis)])
