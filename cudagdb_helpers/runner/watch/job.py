"""Runs a job as our child, so that neither it nor whatever started us can tell that we stand between them.

The job stays in our process group, so the terminal and any signal to the group reach it unaided. A signal that was sent
to us alone is passed on, and a witness tells the two kinds apart. We stop when the job stops, and end as it ended.
"""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ...model.errors import tolerated
from ...toolchain import processes
from ..execute.find_program import start_command

_ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_INTERRUPTING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_ABOUT_OURSELVES = {signal.SIGCHLD, signal.SIGXCPU, signal.SIGXFSZ}  # when the kernel sends them
_PASS_ON_IGNORING = (b"sh", b"bash", b"dash", b"ksh", b"zsh", b"systemd")


class _Witness:
    """Starts witness.py and talks to it."""

    def __init__(self, program: Sequence[str]) -> None:
        with Path(__file__).with_name("witness.py").open() as script:  # by descriptor, to keep our name out of its own
            command = [os.path.realpath(sys.executable), "-I", "-S", f"/proc/self/fd/{script.fileno()}", *program]
            self._process = subprocess.Popen(
                command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
                pass_fds=[script.fileno()],
            )  # fmt: skip
        self.pid = self._process.pid

    def send(self, *words: object) -> None:
        assert self._process.stdin
        with tolerated(OSError):
            self._process.stdin.write(f"{' '.join(map(str, words))}\n".encode())

    def has_had(self, received: signal.struct_siginfo) -> bool:
        assert self._process.stdout
        if processes.is_stopped(self.pid):  # we were stopped together, and resumed alone
            os.kill(self.pid, signal.SIGCONT)
        self.send("had", received.si_signo, received.si_pid)
        return self._process.stdout.read(1) == b"y"

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def own_variables() -> dict[str, str]:
    """Return the environment as we were given it. In the C locale, Python sets LC_CTYPE for itself."""
    variables = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}
    given = processes.variables_of(os.getpid())
    return {**variables, "LC_CTYPE": given["LC_CTYPE"]} if "LC_CTYPE" in given else variables


def _close_inherited_files() -> None:
    """Close our copies of the job's files, since a pipe's other end may wait for the job to close it."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # the listing's own is closed already
            if number > 2 and os.get_inheritable(number):
                os.close(number)
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)


def _ignored_at_start() -> set[int]:
    """Return which of the two signals that Python ignores for itself were ignored already.

    Python keeps no record of that. A shell and systemd pass on what they ignore, so it is read from such a parent.
    """
    with tolerated(OSError):
        if Path(f"/proc/{os.getppid()}/comm").read_bytes().strip() in _PASS_ON_IGNORING:
            return processes.ignored_signals(os.getppid()) & {signal.SIGPIPE, signal.SIGXFSZ}
    return set()


def _pass_on(received: signal.struct_siginfo, job: int, witness: _Witness) -> None:
    """Send a signal to whoever would have had it if we were not here, unless they have had it."""
    number, is_from_kernel = received.si_signo, received.si_code > 0
    if received.si_pid in (os.getpid(), witness.pid) or (is_from_kernel and number in _ABOUT_OURSELVES):
        return
    with tolerated(OSError):  # it has gone, or become another user's
        if not witness.has_had(received):
            os.kill(os.getppid() if received.si_pid == job else job, number)
        elif _has_become_group_leader(job):
            os.killpg(job, number)


def _has_become_group_leader(job: int) -> bool:
    """Return whether the job has made itself a group's leader, which it would have been from the start."""
    return os.getpgid(job) == job and os.getpgrp() == os.getpid()


def _hand_over_terminal(job: int) -> bool:
    """Return whether the job was stopped only because our group has the terminal, and now has it itself."""
    with tolerated(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if _has_become_group_leader(job) and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            os.tcsetpgrp(terminal.fileno(), job)
            os.killpg(job, signal.SIGCONT)
            return True
    return False


def _raise_unhandled(number: int) -> None:
    """Raise a signal in this process with its default action."""
    if number not in _ALL:  # it can be neither handled nor blocked
        return signal.raise_signal(number)
    before = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))
    signal.signal(number, before)


def _stop_with(job: int, number: int, witness: _Witness) -> None:
    """Stop as the job has, so that a shell gets its terminal back."""
    if number in (signal.SIGTTIN, signal.SIGTTOU) and _hand_over_terminal(job):
        return
    witness.send("stopping")
    if processes.is_stopped(job):
        _raise_unhandled(number)
    witness.send("running")


def _follow(job: int, witness: _Witness) -> int:
    """Pass signals on until the job ends, and return its status."""
    while True:
        _pass_on(signal.sigwaitinfo(_ALL), job, witness)
        has_changed, status = os.waitpid(job, os.WNOHANG | os.WUNTRACED)
        if has_changed and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if has_changed:
            _stop_with(job, os.WSTOPSIG(status), witness)


def run(program: Sequence[str], variables: Mapping[str, str], when_started: Callable[[], None]) -> int:
    """Return the job's exit status, which is negative for a signal.

    From then on only the signals that interrupt a command are acted on, since the others were meant for the job.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # while it is ignored, no exit status is kept
    ignored = _ignored_at_start() | ({signal.SIGCHLD} if on_child == signal.SIG_IGN else set())
    witness = _Witness(program)

    def become_the_job() -> None:
        witness.send("job", os.getpid())
        for number in filter(lambda number: callable(signal.getsignal(number)), _ALL):
            signal.signal(number, signal.SIG_DFL)
        for ignored_signal in ignored:
            signal.signal(ignored_signal, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def start(command: Sequence[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, env=variables, close_fds=False, preexec_fn=become_the_job)

    try:
        early = signal.sigpending() & _INTERRUPTING
        job = start_command(program, start)
        for number in early:
            os.kill(job.pid, signal.sigwait([number]))
        with tolerated(OSError, RuntimeError):  # with no descriptor or thread to spare, the job still runs
            _close_inherited_files()
            when_started()
        job.returncode = _follow(job.pid, witness)
        return job.returncode
    finally:
        witness.close()
        for number in signal.sigpending() & _INTERRUPTING:
            signal.sigwait([number])
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTING - set(mask))


def run_as_child(program: Sequence[str], variables: Mapping[str, str], when_started: Callable[[], None]) -> int:
    """Run a job as `subprocess` would, for a caller that keeps its own streams and signals."""
    with start_command(program, lambda command: subprocess.Popen(command, env=variables)) as job:
        try:
            when_started()
            return job.wait()
        finally:
            job.kill()


def end_like(status: int) -> int:
    """Die of the signal that the job died of, if it did. Otherwise return the status to exit with."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _raise_unhandled(-status)
    return status if status >= 0 else 128 - status
