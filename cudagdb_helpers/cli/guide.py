"""The guided session. Enter always takes a sensible next step, and each step shows the command that it ran."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shlex
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from prompt_toolkit import PromptSession, print_formatted_text
from prompt_toolkit.formatted_text import FormattedText

from ..model.context import Candidates
from ..model.errors import FaultError, InputError, internal, tolerated
from ..model.explanation import Explanation, Reply
from ..model.results import EXIT_STATUS, Json, Result
from ..model.secrets import hidden_in_command
from ..recorder.watched_folder import failures_under
from ..render.formats import text
from ..render.result import notice_result, result_of
from ..render.session.watching import failed_first
from ..render.words import count
from ..runner.explain import inputs
from ..runner.gdb import mi, session
from ..runner.options import Options
from ..runner.output_folder import tail
from ..runner.run.evidence_steps import LocatedFault
from ..runner.run.investigation import Investigation
from ..runner.watch import explain_folder
from ..toolchain import tools
from . import interrupts, prompting, screens

_NEVER = 1e8  # seconds: with someone at the keyboard, Ctrl-C is the deadline


def _is_data(path: str) -> bool:
    return os.path.isdir(path) or (os.path.isfile(path) and not os.access(path, os.X_OK))


class Guide:
    def __init__(self, paths: Sequence[str], program: Sequence[str], options: Options) -> None:
        self.paths, self.program = list(paths), list(program)
        self.options = dataclasses.replace(options, progress=self._progress, offer_look=self._offer_look)
        self.prompts = prompting.session(lambda: self.debugger)
        self.investigation: Investigation | None = None
        self.fault: LocatedFault | None = None
        self.debugger: mi.Debugger | None = None
        self.status: Json | None = None
        self.result: Result | None = None
        self.number = 1
        self.watched: list[str] = []
        self.script: list[str] = []  #: the commands since the stop
        self.earlier_script: list[str] = []  #: those of the last stop that had any
        self.offers: list[str] = []
        self._interruption: interrupts.Interruption | None = None  # of the step that is being taken at the stop
        self._scratch = tempfile.TemporaryDirectory(prefix="cudafault-")

    # Talking

    def say(self, lines: str = "") -> None:
        self._wipe()
        print_formatted_text(screens.styled(lines))

    def heading(self, words: str) -> None:
        self._wipe()
        print_formatted_text(FormattedText([("bold", f"\n== {words} ".ljust(text.WIDTH, "="))]))

    def _progress(self, message: str) -> None:
        self.say("\n".join(text.wrap(message.strip(), "    " if message.startswith(" ") else "  ")))

    def _waiting(self, seconds: float) -> None:
        if seconds >= 1:
            is_unheeded = self._interruption and self._interruption.is_unheeded
            effect = "restarts cuda-gdb" if is_unheeded else "interrupts"
            print(f"\r  working, {seconds:.0f} s (Ctrl-C {effect})", end="", flush=True)

    def _wipe(self) -> None:
        print("\r" + " " * 45 + "\r", end="", flush=True)

    def ask(self, offer: str) -> str:
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                return self.prompts.prompt(f"[Enter: {offer}] > ", bottom_toolbar=screens.toolbar(self.status)).strip()

    def _offer_look(self) -> bool:
        self.say("\nThe program is still running.")
        with contextlib.suppress(EOFError):
            return not self.prompts.prompt("[Enter: see whether it hangs; `no` ends it] > ").strip()
        return False

    # The walk to the stop

    def start(self) -> int:
        with interrupts.ending_on_signals():
            return self._converse()

    def _converse(self) -> int:
        try:
            with contextlib.suppress(EOFError):
                self._check_tools()
                if not self.paths and not self.program:
                    self._ask_for_input()
                self._attempt(self._reach)
                while self._obey(self.ask(self._offer())):
                    pass
        finally:
            self._release()
            self._scratch.cleanup()
        return EXIT_STATUS[self.result["verdict"]] if self.result else EXIT_STATUS["inconclusive"]

    def _check_tools(self) -> None:
        self.heading("Check the tools")
        debugger = tools.debugger_with_python(self.options.cuda_gdb)
        for name, version in tools.versions(debugger).items():
            self.say(f"  {name:<18} {version or 'not found'}")
        if debugger is None:
            self.say("  Without a cuda-gdb that has Python, only logs can be read.")
            if not self.options.cuda_gdb and self.ask("fetch one (about 100 MB); `no` skips that") == "":
                from ..toolchain import install

                self._attempt(lambda: install.fetch_debugger(install.DEFAULT_VERSION, self._progress))

    def _ask_for_input(self) -> None:
        self.heading("What do you have?")
        self.say("Type a program with its arguments, or the name of a log, dump or folder; or paste a log.")
        answer = self.ask("paste a log")
        with contextlib.suppress(ValueError):
            words = (
                [os.path.expanduser(word) for word in shlex.split(answer)]
                if "\n" not in answer and "=====" not in answer and not prompting.more_is_pasted(self.prompts)
                else []
            )
            if words:
                is_data = all(map(_is_data, words))
                self.paths, self.program = (words, []) if is_data else ([], words)
                return
        lines = [answer]
        if "\n" not in answer:
            self.say("Paste it, then type `end` on a line of its own.")
            pasting: PromptSession[str] = PromptSession()  # no history: a log is not a command
            with contextlib.suppress(EOFError, KeyboardInterrupt):
                while lines[-1].strip().rsplit("\n", 1)[-1] != "end" or prompting.more_is_pasted(pasting):
                    lines.append(pasting.prompt(""))
        pasted = Path(self._scratch.name, "pasted.log")
        pasted.write_text("\n".join(lines), errors="replace")
        self.paths = [str(pasted)]

    def _attempt(self, step: Callable[[], object]) -> None:
        try:
            step()
        except KeyboardInterrupt:
            self.say("Interrupted. `again` starts over.")
        except (FaultError, OSError) as error:
            self.say("\n".join(text.wrap(f"That didn't work: {error}", "")))
        except EOFError:
            raise
        except Exception as error:  # a stop that took minutes to reach outlasts a bug in one step
            self.say("\n".join(text.wrap(f"That didn't work: {internal(error)}", "")))
        self._refresh()

    def _release(self) -> None:
        if self.debugger:
            self.debugger.close()
        if self.investigation:
            self.investigation.close()
            self.investigation.evidence.close()
        self.debugger = self.investigation = self.status = None

    def _reach(self) -> None:
        self._release()
        self.heading("Find the fault")
        self.script, self.earlier_script = [], self.script or self.earlier_script
        if self.paths and all(map(os.path.isdir, self.paths)) and not self._open_folders():
            return
        logs, dumps, problems = inputs.sort_files(self.paths)
        for problem in problems:
            self.say("\n".join(text.notice_lines(notice_result(problem))))
        if self.program and not dumps:
            self.investigation = Investigation(
                self.program, dataclasses.replace(self.options, report=next(iter(logs), None))
            )
            self.investigation.prepare = self._adopt
            found = self.investigation.find()
            if not isinstance(found, LocatedFault):
                self._present(result_of(found))
                return
            self.fault, listed = found, result_of(self.investigation.examiner(found).without_debugger())
        elif logs or dumps:
            listed = inputs.explain(logs, self.options) if logs else None  # type: ignore[assignment]
        else:
            raise InputError("there is nothing to start from")
        self._pick(listed, logs[0] if logs else "report.log")
        self._stop()

    def _open_folders(self) -> bool:
        """Go on with the files of the process that failed first. If none did, show what the folders hold."""
        failures = failures_under(self.paths)
        if not failures:
            self._present(explain_folder.explain_paths(self.paths, self.options))
            return False
        if len(failures) > 1:
            self.say("\n".join(text.notice_lines(notice_result(failed_first(failures)))))
        self.paths = failures[0].files
        return True

    def _pick(self, listed: Result | None, log: str) -> None:
        faults = listed["faults"] if listed else []
        if faults:
            self.say(f"(cuda-gdb) fault load {os.path.basename(log)}")
        for number, fault in enumerate(faults[:20], 1):
            self.say("\n".join(text.wrap(f"{number}  {text.title(fault)}")))
        self.number = 1
        while len(faults) > 1 and (answer := self.ask(f"the first; or type a number up to {len(faults)}")):
            if answer.isdecimal() and 0 < int(answer) <= len(faults):
                self.number = int(answer)
                self.say(f"(cuda-gdb) fault select {self.number}")
                break

    def _stop(self) -> None:
        """Get to the fault. This is also how a lost debugger is replaced."""
        logs, dumps, _ = inputs.sort_files(self.paths)
        if self.investigation or dumps:
            self.heading("Stop on it")
            self.say("(cuda-gdb) fault run")
        if self.investigation and self.fault:
            explanation = self.investigation.examine(self.fault, self.number)
            self.debugger = self.investigation.debugger
        elif dumps:
            debugger, explanation = session.open_dump(dumps[0], logs, self.options, self.number)
            self._adopt(debugger)
        else:
            result = inputs.explain(logs, self.options)  # which may be a saved one
            return self._present({**result, "faults": result["faults"][self.number - 1 : self.number]})
        chosen = (
            (explanation.examined,) if explanation.examined else explanation.findings[self.number - 1 : self.number]
        )
        self._present(result_of(dataclasses.replace(explanation, findings=chosen)))
        if self.debugger:
            self.debugger.timeout = _NEVER
            self.debugger.console(prompting.NO_PYTHON_INPUT)
            self._plan_offers(explanation)

    def _plan_offers(self, explanation: Explanation) -> None:
        """Watch the variables of the lanes' table, and choose what Enter does next."""
        finding, self.offers = explanation.examined, ["look", "warp indices"]
        if finding and finding.lanes and not self.watched:
            self.watched = [name for name in finding.lanes.columns if isinstance(name, str) and name.isidentifier()]
        if finding and explanation.stop and isinstance(finding.context.origin, Candidates):
            self.offers.append("fault origin")

    def _adopt(self, debugger: mi.Debugger) -> None:
        self.debugger, debugger.waiting = debugger, self._waiting

    def _present(self, result: Result) -> None:
        self.result = result
        self.heading("What went wrong" if result["faults"] else "The outcome")
        self.say(text.render(result))
        if result["faults"] and not (self.debugger or self.program):
            self.say("\nTo stop on that thread and look around: cudafault guide LOG -- PROGRAM ARGS...")

    # At the stop

    def _refresh(self) -> None:
        self.status = None
        if self.debugger and self.debugger.alive:
            with tolerated(FaultError):
                self.status = self._execute("fault status").result

    def _offer(self) -> str:
        state = self.status["state"] if self.status else None
        if state in ("stuck", "running", "lost-warp"):
            return "fault recover"
        if self.offers and self.status and self.status["block"]:
            return self.offers[0]
        if state in ("at-fault", "stopped") and self.status and self.status["block"]:
            return "warp next"
        return "again" if self.program and (self.result is None or self.result["verdict"] == "fault") else "quit"

    def _obey(self, line: str) -> bool:
        if not line:
            line, self.offers = self._offer(), self.offers[1:]
        word, _, rest = line.partition(" ")
        if word in ("quit", "q", "exit"):
            return False
        own: dict[str, Callable[[], object]] = {
            "look": self._look, "again": self._again, "output": self._output, "save": lambda: self._save(rest.strip()),
            "watch": lambda: self._watch(rest.strip(), True), "unwatch": lambda: self._watch(rest.strip(), False),
        }  # fmt: skip
        if "\n" in line:
            self.say("That is several lines, so it was not run. To read a log, save it and use `fault load FILE`.")
        elif line in ("?", "help"):
            self.say(screens.HELP)
        else:
            self._attempt(lambda: self._surviving(own.get(word, lambda: self._command(line))))
        return True

    def _surviving(self, action: Callable[[], object]) -> None:
        try:
            action()
        except mi.DebuggerLostError as error:
            self.say(f"{error}. Starting it again, at the fault.")
            if self.debugger:
                self.debugger.close()
            self.script, self.earlier_script = [], self.script or self.earlier_script
            self._stop()

    def _connected(self) -> mi.Debugger:
        if self.debugger is None:
            raise FaultError("there is no stop or dump to run commands at; `help` lists what can be done")
        return self.debugger

    def _execute(self, command: str) -> Reply:
        """cuda-gdb doesn't always say that a command was interrupted, so that is noted here."""
        debugger = self._connected()
        try:
            with interrupts.Interruption(debugger) as self._interruption:
                reply = debugger.execute(command)
                return reply._replace(error=reply.error or "Interrupted.") if self._interruption.has_come else reply
        finally:
            self._interruption = None

    def _require(self, command: str) -> Json:
        reply = self._execute(command)
        if reply.result is None:
            raise FaultError(" ".join((reply.error or "").split()))
        return reply.result

    def _command(self, line: str) -> None:
        self._connected()
        command = prompting.without_input(line)
        self.say(f"(cuda-gdb) {line}")
        reply = self._execute(command)
        if reply.result and reply.result.get("moved") and not reply.result["exited"]:
            self.say("\n".join(line for message in reply.result["messages"] for line in text.wrap(message, "")))
            self._look(reply.result["changed"])
        elif reply.output:
            self.say(reply.output)
        if reply.error:
            self.say("\n".join(text.wrap(reply.error, "")))
        else:
            self.script.append(command)

    def _look(self, changed: Sequence[str] = ()) -> None:
        warp = self._require("warp indices")
        self.say(
            text.lines_to_text(
                [warp["location"], *(text.source_lines(warp["source"], None) if warp["source"] else []), ""]
            )
        )
        print_formatted_text(screens.lane_strip(warp))
        if shown := list(dict.fromkeys([*self.watched, *changed[:3]])):
            command = "warp print " + ", ".join(shown)
            reply = self._execute(command)
            table = text.warp_table(reply.result, 8) if reply.result else text.wrap(reply.error or "")
            self.say(text.lines_to_text(["", f"(cuda-gdb) {command}", *table]))

    def _watch(self, expression: str, wanted: bool) -> None:
        if not expression:
            raise FaultError("give an expression, such as `watch i`")
        if wanted:
            self._require(f"warp print {expression}")
            self.script.append(f"warp print {expression}")
        self.watched = [other for other in self.watched if other != expression] + [expression] * wanted
        self._look()

    def _again(self) -> None:
        if self.program:
            self.paths = []  # the old log and dump are about the old build
        self._reach()

    def _output(self) -> None:
        outputs = sorted(self.investigation.evidence.folder.glob("*-output.txt")) if self.investigation else []
        printed = tail(outputs[-1], 4000).rstrip() if outputs else ""
        self.say(printed or "The program has printed nothing.")

    def _save(self, name: str) -> None:
        path, script = Path(os.path.expanduser(name or "session.gdb")), self.script or self.earlier_script
        flags = ["--script", str(path), *["--fault", str(self.number)] * (self.number != 1)]
        flags += [f"--source={folder}" for folder in self.options.sources]
        flags += [f"--library={path}" for path in self.options.libraries] + [f"--own={p}" for p in self.options.own]
        live = ["run", *flags, *[f"--report={log}" for log in self.paths[:1]], "--", *self.program]
        replay = ["cudafault", *(live if self.investigation else ["explain", *flags, *self.paths])]
        with path.open("x") as file:
            file.write("\n".join([f"# Replay: {text.plain(shlex.join(hidden_in_command(replay)))}", *script, ""]))
        self.say(f"Saved {count(len(script), 'command')}. To replay:\n  {shlex.join(replay)}")
