"""Finds the statements in a result that contradict one another."""

import re

_ITEM_SIZES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int32": 4, "int64": 8}
_WRAP = re.compile(r"is (-?\d+) in 64 bits[a-z ]*; in (\d+) bits it wraps to (-?\d+)")


def contradictions(result):
    """Return the name of each rule that one of the result's faults breaks."""
    faults = [fault for fault in result.get("faults", ()) if "diagnosis" in fault]
    rules = (_of_sides, _of_coordinates, _of_overflow, _of_lanes)
    return [name for fault in faults for rule in rules for name, is_broken in rule(fault).items() if is_broken]


def _sentences(diagnosis):
    return " ".join([diagnosis["label"] or "", *diagnosis["details"], *diagnosis["inferred"]])


def _of_sides(fault):
    diagnosis = fault["diagnosis"]
    cause, index, length, said = diagnosis["cause"], diagnosis["index"], diagnosis["length"], _sentences(diagnosis)
    is_inside = index is not None and length is not None and 0 <= index < length
    size = re.search(r"element size, (\d+) byte", said)
    item_size = _ITEM_SIZES.get((diagnosis.get("buffer") or {}).get("dtype"))
    return {
        "a negative index is past the end": cause == "past-end" and (index or 0) < 0 and "points" not in said,
        "an index in range is past the end": cause == "past-end" and is_inside and not re.search("wide|but", said),
        "an index in range is before the start": cause == "before-start" and is_inside,
        "the element's size is not the tensor's": size and item_size and int(size[1]) != item_size,
    }


def _of_coordinates(fault):
    diagnosis = fault["diagnosis"]
    place, buffer, cause = diagnosis.get("coordinates"), diagnosis.get("buffer") or {}, diagnosis["cause"]
    if not (place and buffer.get("strides") and len(place) == len(buffer["shape"])):
        return {}
    outside = [at for at, size in zip(place, buffer["shape"], strict=True) if not 0 <= at < size]
    offset = sum(at * stride for at, stride in zip(place, buffer["strides"], strict=True))
    is_whole = (diagnosis["length"] or 0) * _ITEM_SIZES.get(buffer["dtype"], 0) == buffer["size"]
    is_far = any(max(-at, at - size) > 1 << 20 for at, size in zip(place, buffer["shape"], strict=True))
    return {
        "two coordinates are outside": len(outside) > 1,
        "the coordinates don't add up to the index": is_whole and diagnosis["index"] not in (None, offset),
        "a negative coordinate is past the end": cause == "past-end" and min(place) < 0,
        "coordinates that are not negative are before the start": cause == "before-start" and outside and offset >= 0,
        "a wild offset has coordinates": cause == "int32-overflow" or (is_far and not diagnosis["loaded"]),
    }


def _of_overflow(fault):
    diagnosis = fault["diagnosis"]
    wraps = [tuple(map(int, numbers)) for numbers in _WRAP.findall(_sentences(diagnosis))]
    return {
        "an overflow calls for a mask": diagnosis["cause"] == "int32-overflow" and "mask" in (diagnosis["next"] or ""),
        "the number doesn't wrap to that": any(exact == got or (exact - got) % 2**bits for exact, bits, got in wraps),
    }


def _of_lanes(fault):
    diagnosis = fault["diagnosis"]
    lanes = (diagnosis["warp"] or {}).get("lanes", ())
    rows = [(lane["faults"], lane["values"].get("index"), set(map(str, lane["values"].values()))) for lane in lanes]
    is_known = any("past the end" in cells and faults for faults, _, cells in rows)
    return {
        "a lane that faults is in bounds": any(faults and "in bounds" in cells for faults, _, cells in rows),
        "a lane's negative index is past the end": any(
            isinstance(index, int) and index < 0 and "past the end" in cells for _, index, cells in rows
        ),
        "no bounds are known, but a lane is past them": is_known and "no bounds are known" in _sentences(diagnosis),
    }
