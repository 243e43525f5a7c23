"""`cudafault watch` only observes: a job runs under it as it would by itself. `cudafault look` leaves it running."""

import contextlib
import gzip
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import pexpect
import pytest

from cudagdb_helpers import api
from cudagdb_helpers.runner.hang import look_command
from cudagdb_helpers.runner.watch import pruning
from cudagdb_helpers.toolchain import processes
from helpers.paths import ROOT
from helpers.running import CUDAFAULT, TIME_LIMIT, as_json, cudafault, processes_mentioning

WATCH = [*CUDAFAULT, "watch"]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def start(stand_in_environment, tmp_path):
    """Start a command in a process group of its own, which is ended afterwards."""
    with contextlib.ExitStack() as started:

        def start_it(command, env=None, **options):
            variables = {**os.environ, **stand_in_environment, **(env or {})}
            variables["PYTHONPATH"] += f":{ROOT}"
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            given = {"cwd": tmp_path, "env": variables, "text": True, "preexec_fn": os.setpgrp, **streams, **options}
            process = started.enter_context(subprocess.Popen(list(map(str, command)), **given))
            started.callback(lambda: process.poll() is None and os.killpg(process.pid, signal.SIGKILL))
            return process

        yield start_it


def finished(process, typed=""):
    said = process.communicate(typed, TIME_LIMIT)
    return process.returncode, *said


# Varied jobs, with and without a watcher

SENT = [
    getattr(signal, f"SIG{name}") for name in "HUP INT QUIT TERM USR1 USR2 ALRM WINCH PWR URG TSTP CONT RTMIN".split()
]
START = f"""
import multiprocessing, select, signal, subprocess, sys, threading, time
woken, waker = os.pipe()
def count_signals():
    os.set_blocking(waker, False), signal.set_wakeup_fd(waker)
    for number in {list(map(int, SENT))}: signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    print("ready", flush=True)
    had = os.read(woken, 99)
    time.sleep(0.3)
    print(list(had + (os.read(woken, 99) if select.select([woken], [], [], 0)[0] else b"")))
"""
STEPS = [
    "launch('fine', allocate(64), 0, 0), print(call('cuCtxSynchronize'))",
    "side = stream(); call('cuGraphLaunch', graph(side, lambda: launch('fine', 0, 0, 0, stream=side)), side)",
    "print(sys.stdin.readline())",
    "print('warning', file=sys.stderr or sys.stdout)",
    "print(os.open('/dev/null', os.O_RDONLY), [os.path.exists(f'/proc/self/fd/{n}') for n in range(9)])",
    "print(signal.pthread_sigmask(signal.SIG_BLOCK, []), [signal.getsignal(n) == 1 for n in range(1, 32)])",
    "print(os.umask(0o22), sys.argv[1:], os.environ.get('LC_CTYPE'))",
    "print(subprocess.run(['env', '-i', 'A=1', 'env'], capture_output=True).stdout)",
    "child = multiprocessing.get_context('fork').Process(target=allocate, args=[8]); child.start(); child.join()",
    "thread = threading.Thread(target=allocate, args=[8]); thread.start(); thread.join()",
    "print(select.epoll().poll(0.2))",
    "count_signals()",
]
ENDINGS = ["pass", "exit(3)", "os._exit(200)", *(f"sys.stdout.flush(); die({number})" for number in (6, 9, 11, 15, 34))]
DIE = "def die(n): n == 9 or signal.signal(n, 0); signal.pthread_sigmask(1, [n]); os.kill(os.getpid(), n)"
SETTINGS = [
    lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM]),
    lambda: os.close(2),
    lambda: os.dup2(1, 7),
    lambda: os.umask(0o77),
]


@pytest.mark.parametrize("seed", range(24))
def test_a_healthy_job_runs_as_it_would_have(seed, job, start, tmp_path):
    generator = random.Random(seed)
    steps = [*generator.sample(STEPS[:-1], 6), STEPS[-1]]
    _, *program = job("\n".join([START, DIE, *generator.sample(steps, 7), generator.choice(ENDINGS)]))
    settings, send = generator.sample(SETTINGS, 2), generator.choice([os.kill, os.killpg])
    number, variables = SENT[seed % len(SENT)], generator.choice([{}, {"LANG": "C"}, {"LC_CTYPE": "C.UTF-8"}])

    def prepare():
        os.setpgrp(), resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for setting in settings:
            setting()

    def outcome(*wrapper):
        process, said = start([*wrapper, *program, "a b", "--"], variables, preexec_fn=prepare, close_fds=False), []
        process.stdin.write("typed\n"), process.stdin.flush()
        while "ready\n" not in said:
            said.append(process.stdout.readline())
            assert said[-1], process.stderr.read()
        send(process.pid, number)
        return said, process.stdout.read(), process.stderr.read(), process.wait(TIME_LIMIT)

    assert outcome(*WATCH, "--") == outcome()
    assert [path.name for path in tmp_path.iterdir()] == ["job.py"]


# Signals and streams


def test_a_job_is_suspended_and_resumed_from_a_shell(tmp_path):
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "PS1": "> "}
    shell = pexpect.spawn("bash", ["--norc"], cwd=tmp_path, env=variables, encoding="utf-8", timeout=30)
    with contextlib.closing(shell):
        shell.sendline(f"{' '.join(WATCH)} -- sh -c 'echo $((6 * 7)); read word; exit $word'")
        shell.expect("42")
        for _ in range(2):
            shell.sendcontrol("z"), shell.expect("Stopped"), time.sleep(1.2)
            shell.sendline("fg"), shell.expect("exit .word"), time.sleep(0.3)
        shell.sendline("9"), shell.expect("> "), shell.sendline("echo status $?")
        shell.expect("status 9")


def test_a_job_that_is_stopped_and_resumed_alone_still_gives_its_status(start):
    watcher = start([*WATCH, "--", "sh", "-c", "echo $$; kill -STOP $$; exit 5"])
    pid = int(watcher.stdout.readline())
    until(lambda: processes.is_stopped(watcher.pid))
    os.kill(pid, signal.SIGCONT)
    assert finished(watcher) == (5, "", "")


def test_a_signal_to_every_process_arrives_once(job, start):
    watcher = start([*WATCH, *job(START + "count_signals()")])
    watcher.stdout.readline()
    for pid in sorted(processes.with_descendants({watcher.pid})):
        os.kill(pid, signal.SIGTERM)
    assert finished(watcher) == (0, "[15]\n", "")


def test_a_signal_to_the_jobs_parent_reaches_ours(start):
    script = f"trap 'echo told' USR1; {' '.join(WATCH)} -- sh -c 'kill -USR1 $PPID; sleep 1'; echo $?"
    assert finished(start(["sh", "-c", script])) == (0, "told\n0\n", "")


def test_a_shells_ignored_sigpipe_stays_ignored(start):
    script = f"trap '' PIPE; {' '.join(WATCH)} -- sh -c 'kill -PIPE $$'; echo $?"
    assert finished(start(["sh", "-c", script])) == (0, "0\n", "")


def test_a_job_that_makes_its_own_group_keeps_the_terminal(tmp_path):
    variables = {**os.environ, "PYTHONPATH": str(ROOT), "PS1": "> "}
    shell = pexpect.spawn("bash", ["--norc"], cwd=tmp_path, env=variables, encoding="utf-8", timeout=30)
    with contextlib.closing(shell):
        code = "import os; os.setpgrp(); print(6 * 7); print(int(input()) * 11)"
        shell.sendline(f"{' '.join(WATCH)} -- {sys.executable} -c '{code}'"), shell.expect("42")
        shell.sendline("9"), shell.expect("99")


def test_a_module_of_the_jobs_own_is_not_shadowed(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "signal.py").write_text("print('own')")
    (tmp_path / "job" / "main.py").write_text("import signal")
    done = cudafault("watch", "--", sys.executable, "job/main.py", cwd=tmp_path)
    assert done.stdout == "own\n"


def test_a_job_starts_in_a_folder_that_cannot_be_written():
    assert cudafault("watch", "--", "sh", "-c", "exit 4", cwd="/proc").returncode == 4


def test_killing_the_watcher_kills_the_job(start, tmp_path):
    watcher = start([*WATCH, "--", "sh", "-c", "echo up; read line", tmp_path])
    watcher.stdout.readline(), watcher.kill()
    until(lambda: not processes_mentioning(tmp_path))


def test_a_pipe_ends_when_the_job_closes_it(start):
    watcher = start([*WATCH, "--", "sh", "-c", "exec >&-; read line; exit $line"])
    assert (watcher.stdout.read(), finished(watcher, "4\n")[0]) == ("", 4)


@pytest.mark.parametrize("flags", [["--guard"], ["--stall", "0.2"]])
def test_nobody_need_read_standard_error(flags, debugger, job, start):
    watcher = start([*WATCH, *flags, *job("launch('crash', 0, 0, 0); __import__('time').sleep(2); exit(7)")])
    watcher.stderr.close()
    assert watcher.wait(TIME_LIMIT) == 7


def test_a_script_with_no_shebang(tmp_path):
    (tmp_path / "script").write_text('echo "$1"; exit 6')
    (tmp_path / "script").chmod(0o755)
    done = cudafault("watch", "--", "./script", "a b", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (6, "a b\n", "")


@pytest.mark.parametrize(
    ("own", "wrapper"),
    [("", []), ("", ["env", "ASAN_OPTIONS=detect_leaks=0"]), ('char *__asan_default_options(void) { return ""; }', [])],
)
def test_a_build_with_address_sanitizer(own, wrapper, cc, tmp_path):
    (tmp_path / "checked.c").write_text(own + "int main(void) { return 5; }")
    cc("-fsanitize=address", tmp_path / "checked.c", "-o", tmp_path / "checked")
    done = cudafault("watch", "--", *wrapper, "setarch", "-R", "./checked", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (5, "")


def test_the_users_own_dump_settings_stand(debugger, core, job, tmp_path):
    dump = str(core("int_overflow.lineinfo.driver"))
    code = f"""
        print(*(f"{{name}}={{value}}" for name, value in os.environ.items() if "COREDUMP" in name), flush=True)
        launch("fine", 0, 0, 0), __import__("shutil").copy({dump!r}, f"own.{{os.getpid()}}")
        os.abort()
    """
    variables = {**job.options["env"], "CUDA_COREDUMP_FILE": "own.%p"}
    done = cudafault("watch", *job(code), cwd=tmp_path, env=variables)
    assert (done.returncode, done.stdout, "mark_rows" in done.stderr) == (-6, "CUDA_COREDUMP_FILE=own.%p\n", True)
    assert len(list(tmp_path.glob("own.*"))) == 1


# Jobs that wait

WAITS = {
    "a parent": """
        import multiprocessing, time
        context = multiprocessing.get_context("fork")
        go = context.Event()
        worker = context.Process(target=go.wait)
        worker.start(), time.sleep(7), go.set(), worker.join()
        exit(worker.exitcode)
    """,
    "a parent that ends it": """
        import multiprocessing, signal, threading, time
        def park(): signal.signal(signal.SIGINT, signal.SIG_DFL), threading.Event().wait()
        multiprocessing.get_context("fork").Process(target=park, daemon=True).start(), time.sleep(7)
    """,
    "a signal": """
        import signal, threading
        go = threading.Event()
        signal.signal(signal.SIGALRM, lambda *_: go.set()), signal.alarm(7), go.wait()
    """,
    "Ctrl-C": """
        import signal, threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        os.system(f"env -i setsid sh -c 'sleep 7; kill -INT {os.getpid()}' &")
        try: threading.Event().wait()
        except KeyboardInterrupt: pass
    """,
    "any signal": """
        import signal, time
        started = time.monotonic()
        signal.signal(signal.SIGALRM, lambda *_: None), signal.alarm(4), signal.pause()
        exit(time.monotonic() - started < 4)
    """,
    "input": """
        system = ctypes.CDLL(None)
        exit(system.epoll_wait(system.epoll_create1(0), ctypes.create_string_buffer(16), 1, 3000))
    """,
}
SEMAPHORE = """
#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
int main(int count, char **words) {
  sem_t *shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, open(words[1], O_RDWR), 0);
  return count > 2 ? sem_post(shared) : sem_init(shared, 1, 0) || sem_wait(shared);
}
"""


@pytest.mark.parametrize("awaited", WAITS)
def test_a_job_that_waits_is_not_ended_even_with_stall(awaited, debugger, job):
    done = cudafault("watch", "--stall", "0.5", *job(WAITS[awaited]), **job.options)
    assert (done.returncode, "Looking at the job" in done.stderr) == (0, True), done.stderr


def test_a_wait_for_another_programs_semaphore_is_no_hang(debugger, host_program, start, tmp_path):
    program, shared = host_program(SEMAPHORE), tmp_path / "semaphore"
    shared.write_bytes(bytes(64))
    watcher = start([*WATCH, "--stall", "0.5", "--", program, shared])
    assert "It is left to run" in watcher.stderr.readline() + watcher.stderr.readline()
    subprocess.run([program, shared, "post"], check=True)
    assert finished(watcher)[0] == 0


def with_short_overdue_limit(*words):
    code = "from cudagdb_helpers.runner.watch import command as w; w.OVERDUE_SECONDS, w._TICKS_BETWEEN_CHECKS = 1, 1"
    return [sys.executable, "-c", f"{code}; from cudagdb_helpers.cli.main import main; exit(main())", "watch", *words]


@pytest.mark.parametrize(
    ("wait", "notices"),
    [("0", 1), ("call('cuCtxSynchronize')", 0), ("copy(allocate(4), 1)", 0), ("call('cuMemFree_v2', allocate(4))", 0)],
)
def test_a_long_running_kernel_is_reported_once_with_no_debugger(wait, notices, job, start):
    code = f"launch('slow', 0, 0, 0), {wait}, __import__('time').sleep(4)"
    status, _, said = finished(start(with_short_overdue_limit("--cuda-gdb", "/bin/false", *job(code))))
    assert (status, said.count("launched slow"), said.count("cudafault look"), said.count("\n")) == (
        0,
        notices,
        notices,
        2 * notices,
    )


def test_a_hang_under_guards_is_not_called_the_jobs(debugger, job):
    code = """
        allocate(8)
        for mutex in [ctypes.create_string_buffer(64)] * 2: ctypes.CDLL(None).pthread_mutex_lock(mutex)
    """
    done = cudafault("watch", "--guard", "--stall", "0.5", *job(code), **job.options)
    assert (done.returncode, "they may be the cause" in " ".join(done.stderr.split())) == (3, True), done.stderr


# Looks

IDLE = """
#include <stdio.h>
#include <sys/epoll.h>
int await_work(int waiter) { return epoll_wait(waiter, &(struct epoll_event){0}, 1, -1) != 1; }
int main(void) {
  int waiter = epoll_create1(0);
  epoll_ctl(waiter, EPOLL_CTL_ADD, 0, &(struct epoll_event){EPOLLIN}), puts("up"), fflush(stdout);
  return await_work(waiter);
}
"""


@pytest.mark.parametrize("target", ["the folder", "the watcher", "an unwatched process"])
def test_a_look_says_where_an_idle_job_waits_and_leaves_it_waiting(target, debugger, host_program, start, tmp_path):
    wrapper = [] if target == "an unwatched process" else [*WATCH, "--out", "out", "--"]
    process = start([*wrapper, host_program(IDLE)])
    process.stdout.readline()
    result = as_json("look", tmp_path / "out" if target == "the folder" else process.pid)
    assert (result["verdict"], len(result["notices"])) == ("inconclusive", 2)
    assert "host.c:4 in await_work <- host.c:8 in main" in result["notices"][0]["message"]
    assert finished(process, "work\n") == (0, "", "")


def test_a_look_through_the_watcher_explains_a_deadlock_and_ends_nothing(debugger, job, start, tmp_path, monkeypatch):
    code = """
        mutex = ctypes.create_string_buffer(64)
        ctypes.CDLL(None).pthread_mutex_lock(mutex), print("up", flush=True)
        ctypes.CDLL(None).pthread_mutex_lock(mutex)
    """
    watcher = start([*WATCH, "--out", "out", *job(code)])
    watcher.stdout.readline()
    monkeypatch.setattr(look_command, "_may_attach", lambda: False)  # as where only a process's ancestors may
    (fault,) = look_command.look(str(tmp_path / "out"), api.Options())["faults"]
    assert (fault["diagnosis"]["cause"], fault["user_frame"]["line"], watcher.poll()) == ("deadlock", 4, None)
    watcher.terminate()
    assert finished(watcher) == (-signal.SIGTERM, "", "")


@pytest.mark.parametrize(("target", "said"), [("4194999", "no process"), ("absent", "neither"), (".", "didn't make")])
def test_a_look_at_nothing_is_refused(target, said, tmp_path):
    done = cudafault("look", target, cwd=tmp_path)
    assert (done.returncode, said in done.stderr) == (2, True)


# The folder

CHILDREN = """
    def in_child(kernel):
        if not os.fork(): launch(kernel, allocate(8), 0, 0), call("cuCtxSynchronize"), os._exit(0)
        os.wait()
"""


def test_the_folder_is_bounded_and_keeps_the_first_failures(job, tmp_path):
    code = f"""{CHILDREN}
    import glob, time
    allocate(8), in_child("crash_first"), [in_child("fine") for _ in range(300)], [in_child("crash") for _ in range(40)]
    open(os.environ["CUDAFAULT_JOURNALS"] + "/1-1.journal", "w").write("CFJOURNL")
    for _ in range(300):
        if len(glob.glob("out/*/*.journal")) < 150: break
        time.sleep(0.1)
    print(len(glob.glob("out/*/*.journal")), launch("fine", 0, 0, 0))
    """
    done = cudafault("watch", "--guard", "--out", "out", *job(code), **job.options)
    kept = list(tmp_path.glob("out/*/*.journal"))
    assert sum(path.stat().st_blocks * 512 for path in kept) < pruning.HEALTHY_BYTES + (pruning.FAILURES << 20)
    assert (int(done.stdout.split()[0]) < 150, "1-1.journal" in [path.name for path in kept]) == (True, True)
    assert "9 more process(es) failed later" in done.stderr
    assert as_json("explain", tmp_path / "out")["faults"][0]["function"] == "crash_first"


def test_more_journals_than_descriptors_hide_no_fault(job, tmp_path):
    program = job(f"{CHILDREN}\n    [in_child('fine') for _ in range(70)], in_child('crash')")
    options = {**job.options, "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))}
    assert "in crash" in cudafault("watch", "--guard", "--out", "out", *program, **options).stderr
    assert (
        as_json("explain", "out", **options)["verdict"]
        == as_json("run", "--quick", *program, **options)["verdict"]
        == "fault"
    )


def test_a_worker_that_outlives_the_job_keeps_its_journal(job, tmp_path):
    code = """
        import time
        if not os.fork():
            os.close(1), os.close(2), allocate(8), open("up", "w"), time.sleep(2)
            launch("crash", 0, 0, 0), call("cuCtxSynchronize"), open("down", "w"), os._exit(0)
        while not os.path.exists("up"): time.sleep(0.01)
    """
    assert "still uses CUDA" in cudafault("watch", "--out", "out", *job(code), **job.options).stderr
    until((tmp_path / "down").exists)
    assert as_json("explain", tmp_path / "out")["verdict"] == "fault"


def test_what_could_not_be_read_is_kept(job, tmp_path):
    done = cudafault(
        "watch", *job("open(os.environ['CUDAFAULT_JOURNALS'] + '/1-1.journal', 'w').write('?')"), **job.options
    )
    assert (done.returncode, len(list(tmp_path.glob("*/*/1-1.journal")))) == (0, 1)


def pack(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1)), path.unlink()


@pytest.mark.parametrize(
    ("change", "name", "said"),
    [
        (lambda journal: None, "watch-job", "Illegal Address in crash"),
        (pack, "out", "Illegal Address in crash"),
        (lambda journal: os.truncate(journal, 5000), "out", "Illegal Address"),
        (lambda journal: os.truncate(journal, 50), "out", "cut short"),
        (lambda journal: shutil.move(journal, journal.parents[1]), "out", "Illegal Address in crash"),
    ],
)
def test_a_folder_is_read_as_people_leave_it(change, name, said, job, tmp_path):
    cudafault("watch", "--guard", "--out", name, *job("launch('crash', 0, 0, 0)"), **job.options)
    change(next(tmp_path.glob("*/*/*.journal")))
    text = " ".join(cudafault("explain", tmp_path / name).stdout.split())
    assert (said in text, "No journal" in text) == (True, False), text


def test_an_abort_with_its_dump_missing_is_not_called_no_fault(job, tmp_path):
    cudafault("watch", "--out", "out", *job("launch('fine', 0, 0, 0); os.abort()"), **job.options)
    assert "Whether a kernel had faulted is unknown" in str(as_json("explain", tmp_path / "out")["notices"])


def test_a_real_folder_is_read_with_its_dump_packed_or_missing(debugger, watched_folder):
    (dump,) = watched_folder.glob("*/driver.core.*")
    pack(dump)
    assert as_json("explain", watched_folder)["faults"][0]["diagnosis"]["length"] == 128000
    next(watched_folder.glob("*/driver.core.*")).unlink()
    assert "No journal" not in str(as_json("explain", watched_folder)["notices"])
