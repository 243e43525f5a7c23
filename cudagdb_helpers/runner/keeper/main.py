"""Is the keeper's process. It has a CUDA context, which `cudafault` itself and the users of its API are spared.

It answers the Order with a Replay and the descriptors of its memory. If a file is wanted, it then answers the
Conclusion with a Saved. In place of either answer it may send a FaultError. It ends as soon as `cudafault` hangs up.
"""

import contextlib
import resource
import socket
import sys
from multiprocessing.connection import Connection

from ...capture import archive
from ...model.errors import FaultError, UnavailableError, internal, start_debug_log
from .job_link import JobLink
from .messages import Order, Saved
from .saving import Saver
from .take import take


def _keep(job: JobLink, owner: Connection, descriptors: socket.socket) -> None:
    order: Order = owner.recv()
    replay, memory = take(job, order)
    owner.send(replay)
    for descriptor in replay.descriptors:
        socket.send_fds(descriptors, [b"."], [descriptor])
    if order.file is None:
        return
    path = order.file / archive.name_for(replay.capture.launch.kernel, order.pid) if order.file.is_dir() else order.file
    try:
        with contextlib.closing(archive.Writer(path)) as writer:
            saver = Saver(replay, memory, writer, order.limit)
            left_out = saver.finish(owner.recv())
    except OSError as error:
        raise UnavailableError(f"{path} could not be written: {error.strerror}") from None
    owner.send(Saved(path, left_out))


def main() -> None:
    job, owner, descriptors = map(int, sys.argv[1:])
    start_debug_log()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Connection(owner) as connection, contextlib.suppress(EOFError, ConnectionError):
        try:
            _keep(JobLink(socket.socket(fileno=job)), connection, socket.socket(fileno=descriptors))
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            connection.send(error if isinstance(error, FaultError) else UnavailableError(f"of an {internal(error)}"))
