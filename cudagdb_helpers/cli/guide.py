"""Runs the guided session. Enter always takes a sensible next step, and each step shows the command that it ran."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..capture import archive
from ..model.errors import FaultError, InputError, internal, tolerated
from ..model.explanation import Explanation, Reply
from ..model.results import EXIT_STATUS, FaultResult, Json, Result
from ..model.secrets import hidden_in_command
from ..recorder.watched_folder import failures_under
from ..render.formats import text
from ..render.formats.for_tools import formatted
from ..render.result import notice_result, result_of
from ..render.session.watching import failed_first
from ..render.words import count
from ..runner.explain import inputs
from ..runner.gdb import mi, session
from ..runner.options import Options
from ..runner.output_folder import tail
from ..runner.replay.replay_command import ReplayedFile
from ..runner.run.evidence_steps import LocatedFault
from ..runner.run.investigation import Investigation
from ..runner.watch import explain_folder
from ..toolchain import install, tools
from . import interrupts, prompting, screens
from .screens import heading, say

_NEVER = 1e8  # seconds: with someone at the keyboard, Ctrl-C is the deadline


class Guide:
    def __init__(self, paths: Sequence[str], program: Sequence[str], options: Options) -> None:
        self.paths, self.program = list(paths), list(program)
        self.options = replace(options, progress=screens.progress, offer_look=self._offer_look)
        self.prompts = prompting.session(lambda: self.debugger)
        self.investigation: Investigation | None = None
        self.replayed: ReplayedFile | None = None
        self.fault: LocatedFault | None = None
        self.debugger: mi.Debugger | None = None
        self.status: Json | None = None  #: the latest reply to `fault status`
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
        with self._scratch, contextlib.closing(self), contextlib.suppress(EOFError):
            self._check_tools()
            if not self.paths and not self.program:
                self._ask_for_input()
            self._attempt(self._find_fault)
            while self._handle(self._ask(self._offer())):
                pass
        return EXIT_STATUS[self.result["verdict"] if self.result else "inconclusive"]

    def close(self) -> None:
        if self.debugger:
            self.debugger.close()
        if self.investigation:
            self.investigation.close()
        if self.replayed:
            self.replayed.close()
        self.debugger = self.investigation = self.replayed = self.status = None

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
        if self.debugger and self.debugger.alive:
            with tolerated(FaultError):
                self.status = self._execute("fault status").result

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
            self.paths = [os.path.join(self._scratch.name, "pasted.log")]
            Path(self.paths[0]).write_text(prompting.pasted_log(answer), errors="replace")
        elif all(os.path.isdir(word) or (os.path.isfile(word) and not os.access(word, os.X_OK)) for word in words):
            self.paths = words
        else:
            self.program = words

    def _find_fault(self) -> None:
        self.close()
        heading("Find the fault")
        self.script, self.earlier_script = [], self.script or self.earlier_script
        if self.paths and all(map(os.path.isdir, self.paths)):
            failures = failures_under(self.paths)
            if not failures:
                return self._present(explain_folder.explain_paths(self.paths, self.options))
            if len(failures) > 1:
                say(*text.notice_lines(notice_result(failed_first(failures))))
            self.paths = [str(failures[0].capture)] if failures[0].capture else failures[0].files
        if self._capture():
            return self._stop()
        logs, dumps, problems = inputs.sort_files(self.paths)
        for problem in problems:
            say(*text.notice_lines(notice_result(problem)))
        if self.program and not dumps:
            options = replace(self.options, report=next(iter(logs), None))
            self.investigation = Investigation(self.program, options, self._adopt)
            fault = self.investigation.find()
            if not isinstance(fault, LocatedFault):
                return self._present(result_of(fault))
            self.fault, faults = fault, result_of(self.investigation.examiner(fault).without_debugger())["faults"]
        elif logs or dumps:
            faults = inputs.explain(logs, self.options)["faults"] if logs else []
        else:
            raise InputError("there is nothing to start from")
        self._pick(faults, next(iter(logs or (self.fault.files if self.fault else ())), "report.log"))
        self._stop()

    def _capture(self) -> str | None:
        return self.paths[0] if len(self.paths) == 1 and archive.is_capture(self.paths[0]) else None

    def _replay(self, path: str) -> Explanation | None:
        """Stop on the replay of a capture, or return None if this machine can't run it."""
        self.close()
        heading("Stop on it")
        say(f"(cuda-gdb) fault load {os.path.basename(path)}", "(cuda-gdb) fault run")
        self.replayed = ReplayedFile(path, self.options, self._adopt)
        try:
            return self.replayed.stop()
        except InputError:
            raise
        except FaultError as error:
            say(*text.wrap(f"{error}. This is what it holds.", ""))
            return None
        finally:
            self.debugger = self.replayed.debugger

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
        logs, dumps, _ = inputs.sort_files(self.paths)
        if self.investigation or dumps:
            heading("Stop on it")
            say("(cuda-gdb) fault run")
        if self.investigation and self.fault:
            explanation = self.investigation.examine(self.fault, self.number)
            self.debugger = self.investigation.debugger
        elif (capture := self._capture()) and (replayed := self._replay(capture)):
            explanation = replayed
        elif dumps:
            debugger, explanation = session.open_dump(dumps[0], logs, self.options, self.number)
            self._adopt(debugger)
        else:
            result = inputs.explain(logs, self.options)  # which may be a saved one
            return self._present({**result, "faults": result["faults"][self.number - 1 : self.number]})
        finding = explanation.examined
        chosen = (finding,) if finding else explanation.findings[self.number - 1 : self.number]
        self._present(result_of(replace(explanation, findings=chosen)))
        if self.debugger:
            self.debugger.timeout = _NEVER
            self.debugger.console(prompting.NO_PYTHON_INPUT)
            self.offers = ["look", "warp indices", *(["fault origin"] if session.can_trace_origin(explanation) else [])]
            if finding and finding.lanes and not self.watched:
                self.watched = [name for name in finding.lanes.columns if isinstance(name, str) and name.isidentifier()]

    def _adopt(self, debugger: mi.Debugger) -> None:
        self.debugger = debugger
        debugger.waiting = lambda seconds: screens.working(seconds, self._ctrl_c.will_kill)

    def _present(self, result: Result) -> None:
        self.result = result
        heading("What went wrong" if result["faults"] else "The outcome")
        say(formatted(result, verbose=self.options.verbose))
        if result["faults"] and not (self.debugger or self.program or self.replayed):
            say("\nTo stop on that thread and look around: cudafault guide LOG -- PROGRAM ARGS...")

    # At the stop

    def _offer(self) -> str:
        state = self.status["state"] if self.status else None
        if state in ("stuck", "running", "lost-warp"):
            return "fault recover"
        has_focus = self.status and self.status["block"]
        if has_focus and self.offers:
            return self.offers[0]
        if has_focus and state in ("at-fault", "stopped"):
            return "warp next"
        return (
            "again"
            if (self.program or (self.debugger and self.replayed))
            and (self.result is None or self.result["verdict"] == "fault")
            else "quit"
        )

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
        except mi.DebuggerLostError as error:
            say(f"{error}. Starting it again, at the fault.")
            if self.debugger:
                self.debugger.close()
            self.script, self.earlier_script = [], self.script or self.earlier_script
            self._stop()

    def _connected(self) -> mi.Debugger:
        if self.debugger is None:
            raise FaultError("there is no stop or dump to run commands at; `help` lists what can be done")
        return self.debugger

    def _execute(self, command: str) -> Reply:
        """Run a command that Ctrl-C can interrupt. cuda-gdb doesn't always say that it did, so that is added."""
        with self._ctrl_c.passed_to(self._connected().process.send_signal):
            reply = self._connected().execute(command)
            return reply._replace(error=reply.error or "Interrupted.") if self._ctrl_c.presses else reply

    def _command(self, line: str) -> None:
        self._connected()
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
        screens.warp_position(mi.result_in(self._execute("warp indices")))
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
            mi.result_in(self._execute(f"warp print {expression}"))
            self.script.append(f"warp print {expression}")
        self.watched = [*others, expression] if wanted else others
        self._look()

    def _again(self) -> None:
        if self.program:
            self.paths = []  # the old log and dump are about the old build
        self._find_fault()

    def _output(self) -> None:
        outputs = sorted(self.investigation.evidence.folder.glob("*-output.txt")) if self.investigation else []
        printed = tail(outputs[-1], 4000).rstrip() if outputs else ""
        say(printed or "The program has printed nothing.")

    def _save(self, name: str) -> None:
        path, script = Path(os.path.expanduser(name or "session.gdb")), self.script or self.earlier_script
        flags = ["--script", str(path), *(["--fault", str(self.number)] if self.number != 1 else [])]
        flags += [f"--source={folder}" for folder in self.options.sources]
        flags += [f"--library={path}" for path in self.options.libraries] + [f"--own={p}" for p in self.options.own]
        live = ["run", *flags, *[f"--report={log}" for log in self.paths[:1]], "--", *self.program]
        from_files = ["replay" if self.replayed else "explain", *flags, *self.paths]
        replay = ["cudafault", *(live if self.investigation else from_files)]
        with path.open("x") as file:
            file.write("\n".join([f"# Replay: {text.plain(shlex.join(hidden_in_command(replay)))}", *script, ""]))
        say(f"Saved {count(len(script), 'command')}. To replay:\n  {shlex.join(replay)}")
