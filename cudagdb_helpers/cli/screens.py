"""Draws the guide's output. Colour is an extra: every state also has a character of its own."""

from prompt_toolkit import print_formatted_text
from prompt_toolkit.formatted_text import FormattedText

from ..api import Status
from ..model.progress import Noticed
from ..model.results import Json
from ..render.formats import text
from ..render.words import coords

_MARKS = {"faulting": "X", "active": "o", "diverged": "~", "predicated off": "-", "unreadable": "?", "gone": "."}
_COLOURS = {"X": "bold ansired", "o": "ansigreen", "~": "ansiyellow", "?": "ansimagenta"}
HELP = """\
Enter        take the step that the prompt offers
COMMAND      any plugin or cuda-gdb command: warp next, warp print EXPR,
             fault explain, backtrace... Tab completes; `help COMMAND` explains
warp back    go back a line, or N lines, or to where a VARIABLE was assigned
look         show the source, the lanes and the watched values
watch EXPR   show EXPR across the lanes after every step; unwatch EXPR ends it
again        you have rebuilt the program: check the fix
output       the end of what the program has printed
save FILE    write this session as a script for `--script`
quit         leave (or Ctrl-D). Ctrl-C interrupts the program, not the guide"""


def _draw(parts: list[tuple[str, str]]) -> None:
    print("\r" + " " * 45 + "\r", end="", flush=True)  # this erases the line that `working` leaves
    print_formatted_text(FormattedText(parts))


def working(seconds: float, will_kill: bool) -> None:
    if seconds >= 1:
        print(
            f"\r  working, {seconds:.0f} s (Ctrl-C {'restarts cuda-gdb' if will_kill else 'interrupts'})",
            end="",
            flush=True,
        )


def heading(words: str) -> None:
    _draw([("bold", f"\n== {words} ".ljust(text.WIDTH, "="))])


def say(*lines: str) -> None:
    """Print lines, with any carets and faulting rows in colour."""
    parts = []
    for line in "\n".join(lines).split("\n"):
        style = "bold ansired" if line.lstrip().startswith("^") or line.endswith(("<- faults", "  <-")) else ""
        parts += [(style, text.plain(line.expandtabs())), ("", "\n")]
    _draw(parts[:-1])


def progress(message: str) -> None:
    if isinstance(message, Noticed):
        return say(*text.notice_lines(message.notice))
    say(*text.wrap(message.strip(), "    " if message.startswith(" ") else "  "))


def _mark(lane: Json) -> str:
    state = "faulting" if lane["faults"] else lane["state"]
    return next((mark for name, mark in _MARKS.items() if state.startswith(name)), _MARKS["gone"])


def warp_position(warp: Json) -> None:
    """Draw the source line that a warp is at, and a strip with the state of each lane."""
    source = text.source_lines(warp["source"], None) if warp["source"] else []
    say(text.lines_to_text([warp["location"], *source, ""]))
    marks = [_mark(lane) for lane in warp["lanes"]]
    ruler = "".join(f"{lane:<9}" for lane in range(0, len(marks), 8)).rstrip()
    cells = [(_COLOURS.get(mark, ""), f"{mark} " if lane % 8 == 7 else mark) for lane, mark in enumerate(marks)]
    legend = "  ".join(f"{mark} {state}" for state, mark in _MARKS.items() if mark in marks)
    pointer = " " * (warp["focus"] + warp["focus"] // 8) + "^ this thread"
    _draw([("", f"  lane {ruler}\n       "), *cells, ("", f"\n       {pointer}\n       {legend}")])


def toolbar(status: Status | None) -> str:
    parts = [status.state.replace("-", " ") if status else "no debugger"]
    if status and status.block and status.thread:
        parts.append(f"block {coords(status.block)} thread {coords(status.thread)}")
    return " " + " | ".join([*parts, "? help", "Ctrl-D quits"])
