"""Runs the guided session. Enter always takes a sensible next step, and each step shows the command that it ran."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..api import DebuggerLostError, Found, Options, Reply, Session, Status, Subject
from ..model.errors import FaultError, internal
from ..model.explanation import result_in
from ..model.results import EXIT_STATUS, FaultResult, Result
from ..model.secrets import hidden_in_command
from ..render.formats import text
from ..render.formats.for_tools import formatted
from ..render.words import count
from ..toolchain import install, tools
from . import interrupts, prompting, screens
from .screens import heading, say

_NEVER = 1e8  # seconds: with someone at the keyboard, Ctrl-C is the deadline


class Guide:
    def __init__(self, paths: Sequence[str], program: Sequence[str], options: Options) -> None:
        self.options = replace(options, progress=screens.progress, offer_look=self._offer_look)
        self.session = Session(*paths, program=program, options=self.options, on_wait=self._show_waiting)
        self.prompts = prompting.session(self.session.completions)
        self.found: Found | None = None
        self.status: Status | None = None
        self.result: Result | None = None
        self.number = 1  #: of the chosen fault
        self.watched: list[str] = []
        self.script: list[str] = []  #: the commands since the stop
        self.earlier_script: list[str] = []  #: the commands of the last stop that had any
        self.offers: list[str] = []  #: what Enter does next, in order
        self._ctrl_c = interrupts.CtrlC()
        self._scratch = tempfile.TemporaryDirectory(prefix="cudafault-")

    def start(self) -> int:
        """Hold the session until the user leaves, and return the exit status."""
        with self._scratch, self.session, contextlib.suppress(EOFError):
            self._check_tools()
            if not self.session.paths and not self.session.program:
                self._ask_for_input()
            self._attempt(self._find_fault)
            while self._handle(self._ask(self._offer())):
                pass
        return EXIT_STATUS[self.result["verdict"] if self.result else "inconclusive"]

    def _show_waiting(self, seconds: float) -> None:
        screens.working(seconds, self._ctrl_c.will_kill)

    def _ask(self, offer: str) -> str:
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                return self.prompts.prompt(f"[Enter: {offer}] > ", bottom_toolbar=screens.toolbar(self.status)).strip()

    def _offer_look(self) -> bool:
        say("\nThe program is still running.")
        with contextlib.suppress(EOFError):
            return not self.prompts.prompt("[Enter: see whether it hangs; `no` ends it] > ").strip()
        return False

    def _attempt(self, step: Callable[[], object]) -> None:
        """Take a step and report its failure. A stop that took minutes to reach must outlast a bug in one step."""
        try:
            step()
        except KeyboardInterrupt:
            say("Interrupted. `again` starts over.")
        except EOFError:
            raise
        except Exception as error:
            problem = error if isinstance(error, (FaultError, OSError)) else internal(error)
            say(*text.wrap(f"That didn't work: {problem}", ""))
        self.status = None
        with self._ctrl_c.passed_to(self.session.interrupt):
            self.status = self.session.status()

    # The way to the stop

    def _check_tools(self) -> None:
        heading("Check the tools")
        debugger = tools.debugger_with_python(self.options.cuda_gdb)
        for name, version in tools.versions(debugger).items():
            say(f"  {name:<18} {version or 'not found'}")
        if debugger is None:
            say("  Without a cuda-gdb that has Python, only logs can be read.")
            if not self.options.cuda_gdb and self._ask("fetch one (about 100 MB); `no` skips that") == "":
                self._attempt(lambda: install.fetch_debugger(install.DEFAULT_VERSION, screens.progress))

    def _ask_for_input(self) -> None:
        heading("What do you have?")
        say("Type a program with its arguments, or the name of a log, dump, capture or folder; or paste a log.")
        answer = self._ask("paste a log")
        words = prompting.typed_words(answer, self.prompts)
        if not words:
            self.session.paths = [os.path.join(self._scratch.name, "pasted.log")]
            Path(self.session.paths[0]).write_text(prompting.pasted_log(answer), errors="replace")
        elif all(os.path.isdir(word) or (os.path.isfile(word) and not os.access(word, os.X_OK)) for word in words):
            self.session.paths = words
        else:
            self.session.program = words

    def _find_fault(self) -> None:
        heading("Find the fault")
        self.script, self.earlier_script = [], self.script or self.earlier_script
        self.found = None
        found = self.found = self.session.find()
        if found.subject is Subject.NOTHING:
            return self._present(found.result)
        faults = found.result["faults"]
        self._pick([] if found.subject is Subject.CAPTURE else faults, next(iter(found.files), "report.log"))
        self._stop()

    def _pick(self, faults: list[FaultResult], log: str) -> None:
        if faults:
            say(f"(cuda-gdb) fault load {os.path.basename(log)}")
        for number, fault in enumerate(faults[:20], 1):
            say(*text.wrap(f"{number}  {text.title(fault)}"))
        self.number = 1
        while len(faults) > 1 and (answer := self._ask(f"the first; or type a number up to {len(faults)}")):
            if answer.isdecimal() and 0 < int(answer) <= len(faults):
                self.number = int(answer)
                say(f"(cuda-gdb) fault select {self.number}")
                break

    def _stop(self) -> None:
        """Get to the chosen fault and explain it. This is also how a lost debugger is replaced."""
        if self.found and self.found.subject is not Subject.LOG:
            heading("Stop on it")
            if self.found.subject is Subject.CAPTURE:
                say(f"(cuda-gdb) fault load {os.path.basename(self.found.files[0])}")
            say("(cuda-gdb) fault run")
        stopped = self.session.stop(self.number)
        self._present(stopped.result)
        self.offers = ["look", "warp indices", *(["warp back", "warp next"] if stopped.is_live else [])]
        self.offers += ["fault origin"] if stopped.can_trace_origin else []
        self.watched = self.watched or list(stopped.variables)

    def _is_in(self, *subjects: Subject) -> bool:
        return self.found is not None and self.found.subject in subjects

    def _present(self, result: Result) -> None:
        self.result = result
        heading("What went wrong" if result["faults"] else "The outcome")
        say(formatted(result, verbose=self.options.verbose))
        if result["faults"] and not (self.session.is_stopped or self.session.program or self._is_in(Subject.CAPTURE)):
            say("\nTo stop on that thread and look around: cudafault guide LOG -- PROGRAM ARGS...")

    # At the stop

    def _offer(self) -> str:
        state = self.status.state if self.status else None
        if state in ("stuck", "running", "lost-warp"):
            return "fault recover"
        has_focus = self.status and self.status.block
        if has_focus and self.offers:
            return self.offers[0]
        if has_focus and state in ("at-fault", "stopped"):
            return "warp next"
        can_run = self.session.program or (self.session.is_stopped and self._is_in(Subject.CAPTURE))
        return "again" if can_run and (self.result is None or self.result["verdict"] == "fault") else "quit"

    def _handle(self, line: str) -> bool:
        """Do what a line says, or what was offered if it is empty. Return whether the session goes on."""
        if not line:
            line, self.offers = self._offer(), self.offers[1:]
        if line.partition(" ")[0] in ("quit", "q", "exit"):
            return False
        if "\n" in line:
            say("That is several lines, so it was not run. To read a log, save it and use `fault load FILE`.")
        elif line in ("?", "help"):
            say(screens.HELP)
        else:
            self._attempt(lambda: self._run_line(line))
        return True

    def _run_line(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        try:
            if word in ("watch", "unwatch"):
                self._watch(rest.strip(), word == "watch")
            elif word == "save":
                self._save(rest.strip())
            else:
                own = {"look": self._look, "again": self._again, "output": self._output}
                own.get(word, lambda: self._command(line))()
        except DebuggerLostError as error:
            say(f"{error}. Starting it again, at the fault.")
            self.script, self.earlier_script = [], self.script or self.earlier_script
            self._stop()

    def _execute(self, command: str) -> Reply:
        """Run a command that Ctrl-C can interrupt. cuda-gdb doesn't always say that it did, so that is added."""
        with self._ctrl_c.passed_to(self.session.interrupt):
            reply = self.session.execute(command, _NEVER)
            return reply._replace(error=reply.error or "Interrupted.") if self._ctrl_c.presses else reply

    def _command(self, line: str) -> None:
        if self.status is None:
            raise FaultError("there is no stop or dump to run commands at; `help` lists what can be done")
        command = prompting.without_input(line)
        say(f"(cuda-gdb) {line}")
        reply = self._execute(command)
        if reply.result and reply.result.get("moved") and not reply.result["exited"]:
            say(*(line for message in reply.result["messages"] for line in text.wrap(message, "")))
            self._look(reply.result["changed"])
        elif reply.output:
            say(reply.output)
        if reply.error:
            say(*text.wrap(reply.error, ""))
        else:
            self.script.append(command)

    def _look(self, changed: Sequence[str] = ()) -> None:
        screens.warp_position(result_in(self._execute("warp indices")))
        if shown := list(dict.fromkeys([*self.watched, *changed[:3]])):
            command = "warp print " + ", ".join(shown)
            reply = self._execute(command)
            table = text.warp_table(reply.result, 8) if reply.result else text.wrap(reply.error or "")
            say(text.lines_to_text(["", f"(cuda-gdb) {command}", *table]))

    def _watch(self, expression: str, wanted: bool) -> None:
        if not expression:
            raise FaultError("give an expression, such as `watch i`")
        others = [other for other in self.watched if other != expression]
        if wanted:
            result_in(self._execute(f"warp print {expression}"))
            self.script.append(f"warp print {expression}")
        self.watched = [*others, expression] if wanted else others
        self._look()

    def _again(self) -> None:
        if self.session.program:
            self.session.paths = []  # the old log and dump are about the old build
        self._find_fault()

    def _output(self) -> None:
        say(self.session.output() or "The program has printed nothing.")

    def _save(self, name: str) -> None:
        path, script = Path(os.path.expanduser(name or "session.gdb")), self.script or self.earlier_script
        flags = ["--script", str(path), *(["--fault", str(self.number)] if self.number != 1 else [])]
        flags += [f"--source={folder}" for folder in self.options.sources]
        flags += [f"--library={path}" for path in self.options.libraries] + [f"--own={p}" for p in self.options.own]
        live = ["run", *flags, *[f"--report={log}" for log in self.session.paths[:1]], "--", *self.session.program]
        from_files = ["replay" if self._is_in(Subject.CAPTURE) else "explain", *flags, *self.session.paths]
        replay = ["cudafault", *(live if self._is_in(Subject.PROGRAM) else from_files)]
        with path.open("x") as file:
            file.write("\n".join([f"# Replay: {text.plain(shlex.join(hidden_in_command(replay)))}", *script, ""]))
        say(f"Saved {count(len(script), 'command')}. To replay:\n  {shlex.join(replay)}")
