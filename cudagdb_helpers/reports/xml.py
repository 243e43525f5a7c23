"""Parses compute-sanitizer's XML as a stream, one record at a time."""

from __future__ import annotations

import re
from typing import Iterable
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ..model.errors import InputError
from ..model.remarks import Remark, RemarkKind
from ..model.reports import MAX_FRAMES, Coords, FailedCall, Frame, HostEvent, RaceAccess, Record, Report, Witness
from . import api_errors, messages
from .fields import header, host_event, rating_in
from .sanitizer import add_host_side

MAX_DEPTH = 32
MAX_RECORD_ELEMENTS = 100_000
ROOTS = re.compile(r"<(?:ComputeSanitizerOutput|CudaMemcheckOutput)\b")
_KINDS = {"Initcheck": "initcheck", "Synccheck": "synccheck", "Analysis": "racecheck", "Hazard": "racecheck"}


def _integer(text: str | None) -> int | None:
    match = re.fullmatch(r"\s*(0x[0-9a-fA-F]{1,16}|\d{1,20})\s*", text or "")
    return int(match[1], 16 if "x" in match[1] else 10) if match else None


def _coords(element: Element | None) -> Coords | None:
    if element is None or (x := _integer(element.findtext("x"))) is None:
        return None
    return x, _integer(element.findtext("y")) or 0, _integer(element.findtext("z")) or 0


def _frame(element: Element) -> Frame:
    function, path, line, pc, module = map(element.findtext, ("func", "path", "line", "pc", "module"))
    return Frame(function or None, path or None, _integer(line), _integer(pc), module)


def _record(element: Element, what: Element, text: str) -> Record:
    kind = element.findtext("kind") or ""
    record = Record(**(header(text) or {"kind": _KINDS.get(kind, "memcheck"), "headline": text or kind}))
    record.problem = what.findtext("error") or what.findtext("type") or record.problem
    address = _integer(what.findtext("address"))
    record.address = None if address is None else hex(address)
    record.block, record.thread = _coords(element.find(".//blockIdx")), _coords(element.find(".//threadIdx"))
    places = [*element.iterfind("where"), *what.iterfind("source/where"), *element.iterfind("deviceStack/frame")]
    record.frames = [_frame(place) for place in places[:MAX_FRAMES]]
    for stack in element.iter("hostStack"):
        frames = [_frame(frame) for frame in stack.findall("frame")[:MAX_FRAMES]]
        event = host_event(stack.findtext("saveLocation") or "")
        if event is HostEvent.USED and record.headline not in messages.HOST_SIDE:
            record.host_frames = frames
        else:
            record.host_stacks[event] = frames
    if record.kind == "racecheck":
        _add_partners(record, what)
        record.rating = rating_in(f"{element.findtext('level')}:")
    return record


def _add_partners(race: Record, what: Element) -> None:
    race.space, race.access = "shared", (what.findtext("source/direction") or "").lower() or None
    for other in what.findall("destination")[:MAX_FRAMES]:
        access = (other.findtext("direction") or "").lower()
        race.partners += [RaceAccess(access, _frame(place)) for place in other.iterfind("where")]
    race.count = sum(_integer(count.text) or 0 for count in what.iterfind("destination/count")) or 1


def _failed_call(what: Element, text: str) -> FailedCall:
    error = what.findtext("error") or what.findtext("result") or "an error"
    description = what.findtext("message") or text
    is_late = api_errors.is_late(f"{error} {description}")
    function = what.findtext("api") or "A CUDA call"
    return FailedCall(error[:200], Witness.SANITIZER, is_late, function[:200], description[:500])


def _add(report: Report, element: Element) -> None:
    what = element.find("what")
    what = Element("what") if what is None else what
    text = (what.findtext("text") or what.findtext("exception") or "").strip()
    record, kind = _record(element, what, text), (element.findtext("kind") or "").lower()
    report.errors = (report.errors or 0) + 1
    if record.frames and (record.thread or record.kind == "racecheck"):
        report.add(record)
    elif record.headline in messages.HOST_SIDE:
        add_host_side(report, record)
    elif kind == "api":
        report.add_call(messages.failed_call(text) or _failed_call(what, text))
    elif messages.sanitizer_message(report, text):
        return
    elif "leak" in (kind + text).lower():
        report.add_message(Remark(RemarkKind.UNLOCATED, text[:200], "leak"))
    else:
        report.unknown_records += 1
        report.add_message(Remark(RemarkKind.UNLOCATED, text[:200], record.kind))
        return
    report.understood += 1


class _XmlReader:
    def __init__(self, report: Report) -> None:
        self.report, self.depth, self.elements = report, 0, 0
        self.builder: TreeBuilder | None = None
        self.closed = False

    def start(self, tag: str, _: dict[str, str]) -> None:
        self.depth += 1
        self.elements += 1
        if self.depth > MAX_DEPTH or self.elements > MAX_RECORD_ELEMENTS:
            limits = f"nests more than {MAX_DEPTH} deep, or has over {MAX_RECORD_ELEMENTS:,} elements in a record"
            raise InputError(f"the XML {limits}")
        if self.depth == 2:
            self.builder, self.elements = TreeBuilder(), 0
        if self.builder:
            self.builder.start(tag, {})

    def end(self, tag: str) -> None:
        self.depth -= 1
        self.closed = not self.depth
        if self.builder:
            element = self.builder.end(tag)
            if self.depth == 1:
                self.builder = None
                _add(self.report, element)

    def text(self, text: str) -> None:
        if self.builder and not text.isspace():
            self.builder.data(text)


def read_xml(blocks: Iterable[str], report: Report) -> None:
    """Add the XML's records to a report. `blocks` starts at the root element, so no DTD or entity is ever read."""
    reader, parser = _XmlReader(report), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler = reader.text
    report.starts += 1
    problem = "it is cut short"
    try:
        for block in blocks:
            parser.Parse(block, False)
    except expat.ExpatError as error:
        problem = f"it is malformed ({error})"
    if reader.closed:
        report.errors = report.errors or 0
        report.summaries += 1
        return
    report.unreadable += 1
    if reader.builder:  # keep what the last record had said before the break
        while reader.depth > 2:
            reader.depth -= 1
            reader.builder.end("")
        _add(report, reader.builder.end("record"))
    report.add_message(Remark(RemarkKind.CUT_XML, problem))
