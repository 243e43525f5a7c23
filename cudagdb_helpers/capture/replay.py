"""Holds a capture that is ready to run: a folder with its files, and a link to the replayer beside its script."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterator, Sequence

from ..model.blocks import merged, overlap
from ..model.captures import Capture, CapturedLaunch, NanTrail
from ..model.errors import InputError, tolerated
from ..model.events import DEVICE_ERRORS, FAILED_ASSERT, ILLEGAL_ADDRESS, Launch
from ..model.kinds import Kind, Space
from ..model.reports import Allocation, Frame, Record, Report
from ..recorder.timeline import Timeline
from ..reports import asserts, reading
from ..toolchain.building import Artifact, find_built
from . import script

JOURNAL, ASSERTS = "job.journal", "asserts.log"
_SOURCE = Path(__file__).resolve().with_name("replayer.c")
REPLAYER = Artifact(_SOURCE.with_name("cudafault-replay"), (_SOURCE,), ("-std=gnu11", "-O1"))


def link_replayer(folder: Path, text: str) -> Path:
    """Put a script in a folder, and return the program that follows it."""
    (folder / script.NAME).write_text(text)
    program = folder / REPLAYER.bundled.name
    if not program.exists():
        program.symlink_to(find_built(REPLAYER))
    return program


@dataclass(frozen=True)
class Replay:
    folder: Path
    capture: Capture
    source: script.Source = field(default_factory=script.Source)

    @property
    def descriptors(self) -> list[int]:
        """Return the files that a process must inherit to run it."""
        return [pages.descriptor for pages in self.source.pages]

    def program(self, launch: CapturedLaunch | None = None) -> Path:
        """Return a program that runs the capture's launch, or one of its earlier ones, until this is called again."""
        return link_replayer(self.folder, script.text_for(self.capture, [launch or self.capture.launch], self.source))

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Path]:
        """Make a folder with links to the files, in which a replayer can follow a script of its own."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for file in filter(Path.is_file, self.folder.glob("*-*.*")):
                Path(folder, file.name).symlink_to(file)
            yield Path(folder)

    def listener(self, workspace: Path, launch: CapturedLaunch, lines: Sequence[str]) -> Path:
        """Return a program that sets up a launch's memory, follows these lines, and then reads more from its input."""
        setting_up = script.setting_up(self.capture, launch, self.source)
        return link_replayer(workspace, "\n".join([*setting_up, *lines, "listen\n"]))

    def left_out(self) -> int:
        """Return how many bytes of the launch's arrays read as zeros."""
        arrays, known = merged(self.capture.launch.arrays), self.known_memory()
        kept = (overlap(array, block) for array in arrays for block in known)
        return sum(array.size for array in arrays) - sum(part.size for part in kept if part)

    def timeline(self) -> Timeline:
        return Timeline(str(self.folder / JOURNAL))

    def recorded(self, timeline: Timeline, launch: CapturedLaunch | None = None) -> Launch:
        """Return a captured launch as the job's journal has it."""
        launch = launch or self.capture.launch
        events = timeline.launches_at(launch.sequence)[launch.node :]
        if not events:
            raise InputError("the capture is damaged: its journal lacks its launch")
        return events[0]

    def known_memory(self) -> list[Allocation]:
        """Return the memory whose values are the job's. The rest of a buffer reads as zeros."""
        return merged(block for block, _ in (*self.capture.pieces, *self.source.pages))

    def any_bad_access(self, launch: CapturedLaunch | None = None) -> Record:
        """Return a fault that stands for whichever access of the kernel leaves its buffers."""
        name, frames = DEVICE_ERRORS[ILLEGAL_ADDRESS], [Frame((launch or self.capture.launch).kernel)]
        return Record(Kind.EXCEPTION.value, name, Space.GLOBAL.value, problem=name, frames=frames, trapped=True)

    def report(self) -> Report:
        """Return the fault that the job had in the launch, as exactly as it is known."""
        error, site, report = self.capture.error, self.capture.site, Report()
        if self.capture.nan:
            report.add(self._nan_record(self.capture.nan))
        elif error == FAILED_ASSERT:
            with tolerated(InputError):  # the assert printed nothing
                report = reading.read_file(str(self.folder / ASSERTS))
            if not report.sites:
                report.add(Record(Kind.ASSERT.value, asserts.HEADLINE, frames=[Frame(self.capture.launch.kernel)]))
        elif error == ILLEGAL_ADDRESS and site and site.thread:
            frames = [Frame(site.function, offset=site.offset)]
            report.add(replace(self.any_bad_access(), frames=frames, block=site.block, thread=site.thread))
        elif error == ILLEGAL_ADDRESS:
            report.add(self.any_bad_access())
        elif error in DEVICE_ERRORS:
            name = DEVICE_ERRORS[error]
            report.add(Record(Kind.EXCEPTION.value, name, problem=name, frames=[Frame(self.capture.launch.kernel)]))
        return report

    def _nan_record(self, trail: NanTrail) -> Record:
        """Return a fault that stands for the read of the unwritten element, or for the arithmetic that makes a NaN."""
        kernel, maker = Frame(self.capture.launch.kernel), trail.maker
        if trail.unwritten:
            address = hex(trail.unwritten[0])
            return Record(Kind.NAN.value, space=Space.GLOBAL.value, frames=[kernel], address=address, trapped=True)
        if maker is None:
            return Record(Kind.NAN.value, frames=[kernel])
        frames = [Frame(maker.function, offset=maker.offset), kernel]
        return Record(Kind.NAN.value, frames=frames, block=maker.block, thread=maker.thread)

    def export(self, to: Path) -> None:
        """Write a reproducer into an empty folder: the replayer's source, its script, the module and the data."""
        launch, text = self.capture.launch, script.text_for(self.capture, [self.capture.launch], self.source)
        data = [file for _, file in (*launch.variables, *self.capture.pieces) if f" {file}\n" in text]
        copies = {name: self.folder / name for name in (launch.module, *data)}
        for name in (*copies, _SOURCE.name, script.NAME):
            (to / name).touch(0o600)
        for name, source in {**copies, _SOURCE.name: _SOURCE}.items():
            shutil.copyfile(source, to / name)
        (to / script.NAME).write_text(text)
