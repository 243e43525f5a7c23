"""Turns a capture into the JSON manifest of a `.launch` file, and back.

manifest.schema.json defines the format. cuda-gdb's Python has no validator, so the few keywords that the schema uses
are checked here. Whatever passes is safe to write into the replayer's script.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, Iterable

from ..model.captures import Capture, CapturedLaunch, FaultSite, NanTrail, Piece, Value, Variable
from ..model.errors import InputError
from ..model.reports import Allocation

FORMAT = 1
SCHEMA = json.loads(Path(__file__).with_name("manifest.schema.json").read_text())
_TYPES = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool, "null": type(None)}
_RANGES = ("changed", "contested", "host", "reserved")


def _check(value: Any, schema: dict[str, Any], where: str) -> None:
    schema = {**SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]], **schema} if "$ref" in schema else schema
    allowed = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    if type(value) not in map(_TYPES.get, allowed) or not _is_within_limits(value, schema):
        raise InputError(f"its manifest has a bad value at {where or 'the top'}")
    for n, item in enumerate(value if isinstance(value, list) else ()):
        _check(item, schema["items"], f"{where}[{n}]")
    for key, part in schema["properties"].items() if isinstance(value, dict) else ():
        if key in value:
            _check(value[key], part, f"{where}.{key}")
        elif key in schema["required"]:
            raise InputError(f"its manifest lacks {where}.{key}")


def _is_within_limits(value: Any, schema: dict[str, Any]) -> bool:
    if type(value) is int:
        return bool(schema["minimum"] <= value <= schema["maximum"])
    if isinstance(value, str):
        return len(value) <= schema["maxLength"] and re.fullmatch(schema["pattern"], value) is not None
    return not isinstance(value, list) or bool(schema.get("minItems", 0) <= len(value) <= schema["maxItems"])


def _blocks_to_json(blocks: Iterable[Allocation]) -> list[dict[str, int]]:
    return [block._asdict() for block in blocks]


def _blocks(rows: list[dict[str, int]]) -> tuple[Allocation, ...]:
    return tuple(Allocation(row["start"], row["size"]) for row in rows)


def to_json(capture: Capture) -> str:
    launches = [
        {
            **vars(launch),
            "arguments": launch.arguments.hex(),
            "buffers": _blocks_to_json(launch.buffers),
            "arrays": _blocks_to_json(launch.arrays),
            "variables": [variable._asdict() for variable in launch.variables],
        }
        for launch in capture.launches
    ]
    manifest = {
        "format": FORMAT,
        **vars(capture),
        "launches": launches,
        "site": capture.site and capture.site._asdict(),
        "nan": capture.nan and _trail_to_json(capture.nan),
    }
    manifest["pieces"] = [{**piece.block._asdict(), "file": piece.file} for piece in capture.pieces]
    return json.dumps({**manifest, **{key: _blocks_to_json(getattr(capture, key)) for key in _RANGES}}, indent=1)


def _trail_to_json(trail: NanTrail) -> dict[str, Any]:
    parts = {key: value._asdict() for key, value in vars(trail).items() if isinstance(value, (Allocation, FaultSite))}
    return {**vars(trail), **parts, "inputs": [value._asdict() for value in trail.inputs]}


def _trail(row: dict[str, Any]) -> NanTrail:
    return NanTrail(
        _blocks([row["output"]])[0], row["format"], row["first"], row["count"], tuple(row["unwritten"]),
        row["maker"] and _site(row["maker"]), row["infinite"], row["infinity_maker"] and _site(row["infinity_maker"]),
        tuple(Value(each["address"], each["format"], each["bits"]) for each in row["inputs"]),
    )  # fmt: skip


def from_json(text: bytes) -> Capture:
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError("its manifest is not JSON") from None
    if isinstance(manifest, dict) and type(manifest.get("format")) is int and manifest["format"] > FORMAT:
        raise InputError(f"its format is {manifest['format']}, and this version reads {FORMAT}; upgrade cudafault")
    _check(manifest, SCHEMA, "")
    changed, contested, host, reserved = (_blocks(manifest[key]) for key in _RANGES)
    return Capture(
        tuple(map(_launch, manifest["launches"])),
        manifest["architecture"],
        manifest["error"],
        manifest["is_after_fault"],
        manifest["site"] and _site(manifest["site"]),
        tuple(Piece(Allocation(row["start"], row["size"]), row["file"]) for row in manifest["pieces"]),
        changed,
        contested,
        host,
        reserved,
        _trail(manifest["nan"]) if manifest.get("nan") else None,
        manifest.get("tool"),
    )


def _site(row: dict[str, Any]) -> FaultSite:
    block, thread = (row[key] and tuple(row[key]) for key in ("block", "thread"))
    return FaultSite(row["function"], row["offset"], block, thread)


def _launch(row: dict[str, Any]) -> CapturedLaunch:
    return CapturedLaunch(
        row["sequence"], row["node"], row["kernel"], row["module"], tuple(row["grid"]), tuple(row["block_size"]),
        row["shared"], tuple(map(tuple, row["attributes"])), bytes.fromhex(row["arguments"]),
        _blocks(row["buffers"]), _blocks(row["arrays"]),
        tuple(Variable(variable["name"], variable["file"]) for variable in row["variables"]),
        tuple(row["stale_variables"]),
    )  # fmt: skip
