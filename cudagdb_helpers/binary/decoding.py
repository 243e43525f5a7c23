"""Turns a file, however it was encoded, compressed or pasted, into blocks of whole lines."""

from __future__ import annotations

import codecs
import gzip
import io
import lzma
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_LE
from contextlib import contextmanager
from typing import IO, Any, Callable, Iterator

from ..model.errors import InputError

MAX_LINE = 1 << 20
MAX_LOG_BYTES = 2 << 30
_TOO_LARGE = f"the log unpacks to more than {MAX_LOG_BYTES >> 30} GiB; give its first part"
_BLOCK = 1 << 18
_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\0": lzma.open}
_BOMS = {BOM_UTF32_LE: "utf-32", BOM_UTF8: "utf-8-sig", BOM_UTF16_LE: "utf-16", BOM_UTF16_BE: "utf-16"}


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("cudafault-cp1252", _as_windows_text)


@contextmanager
def unpacked(path: str) -> Iterator[IO[bytes]]:
    """Open a file for reading, through gzip or xz if it is compressed. Failures become InputError."""
    try:
        with open(path, "rb") as file:
            start = file.peek(6)
            unpack = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
            yield unpack(file) if unpack else file
    except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the compressed file is damaged or cut short") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def check_size(file: IO[bytes]) -> None:
    """Refuse a log that is too large before it is parsed, which takes a hundred times as long as unpacking it."""
    if file.seekable():
        file.seek(MAX_LOG_BYTES)
        if file.read(1):
            raise InputError(_TOO_LARGE)
        file.seek(0)


def encoding_of(start: bytes) -> str:
    if marked := next((name for bom, name in _BOMS.items() if start.startswith(bom)), None):
        return marked
    sample = start[:4096]
    for name, half, other in (("utf-16-le", sample[1::2], sample[::2]), ("utf-16-be", sample[::2], sample[1::2])):
        if half.count(0) > len(half) * 0.7 and not other.count(0):
            return name
    return "utf-8"


def _looks_binary(text: str) -> bool:
    sample = text[:8192]
    odd = sum(character < " " and character not in "\t\n\r\x1b\x08\x0c\x07" for character in sample)
    return sample.startswith("\x7fELF") or (odd > len(sample) / 50 and "=========" not in text)


def text_blocks(file: IO[bytes]) -> Iterator[str]:
    """Yield the text in blocks of whole lines, with every kind of line ending made a newline."""
    data = file.read(_BLOCK)
    encoding = encoding_of(data)
    errors = "cudafault-cp1252" if encoding.startswith("utf-8") else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    total, rest = 0, ""
    while data:
        text = rest + decoder.decode(data)
        if not total and _looks_binary(text):
            raise InputError("this is a binary file, not a log")
        total += len(data)
        if total > MAX_LOG_BYTES:
            raise InputError(_TOO_LARGE)
        if len(text) > MAX_LINE and not 0 <= text.find("\n") <= MAX_LINE:
            raise InputError(f"a line is longer than {MAX_LINE >> 20} MiB, so this is not a log that can be read")
        data = file.read(_BLOCK)
        text += "" if data else decoder.decode(b"", final=True)
        cut = text.rfind("\n") + 1 if data else len(text)
        if cut:
            yield text[:cut]
        rest = text[cut:]
