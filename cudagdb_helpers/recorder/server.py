"""Listens for the recorder's questions, on a socket in a private folder. native/connection.c is the other end."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import struct
import tempfile
import threading
from pathlib import Path
from typing import Callable, Optional

from ..model.errors import tolerated

#: Is given the connection, the topic, the process id and the body. It returns None if it has dealt with the rest.
Answerer = Callable[[socket.socket, int, int, bytes], Optional[bytes]]
_OPENING = struct.Struct("<3Q")
_MAX_BODY = 1 << 30


def in_background(work: Callable[[], object]) -> None:
    """Run work on a thread that has all signals blocked, since gdb and `watch` need the main thread to get them."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        threading.Thread(target=work, daemon=True).start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Server:
    """Answers each question on a thread of its own, since they come from any process of a job at any time."""

    def __init__(self, answer: Answerer) -> None:
        self.folder, self._answer = Path(tempfile.mkdtemp(prefix="cudafault-")), answer
        self._is_closed = False
        self._socket = socket.socket(socket.AF_UNIX)
        folder = os.open(self.folder, os.O_PATH)  # its own path may be too long for a socket's address
        self._socket.bind(f"/proc/self/fd/{folder}/socket")
        os.close(folder)
        self._socket.listen(socket.SOMAXCONN)
        in_background(self._serve)

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # which wakes the thread
        self._socket.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _serve(self) -> None:
        while not self._is_closed:
            with contextlib.suppress(OSError):  # it is being closed
                threading.Thread(target=self._serve_one, args=self._socket.accept()[:1], daemon=True).start()

    def _serve_one(self, connection: socket.socket) -> None:
        """Answer one question, unless the process that asks dies meanwhile."""
        with tolerated(OSError, struct.error), connection:
            with connection.makefile("rb") as incoming:
                topic, pid, size = _OPENING.unpack(incoming.read(_OPENING.size))
                body = incoming.read(size if size <= _MAX_BODY else 0)
            if len(body) == size and (answer := self._answer(connection, topic, pid, body)) is not None:
                connection.sendall(len(answer).to_bytes(8, "little") + answer, socket.MSG_NOSIGNAL)
