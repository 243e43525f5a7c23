"""What the guide draws. Colour is an extra: every state also has a character of its own."""

from __future__ import annotations

from prompt_toolkit.formatted_text import FormattedText

from ..model.results import Json
from ..render.formats import text
from ..render.words import coords

_MARKS = {"faulting": "X", "active": "o", "diverged": "~", "predicated off": "-", "unreadable": "?", "gone": "."}
_COLOURS = {"X": "bold ansired", "o": "ansigreen", "~": "ansiyellow", "?": "ansimagenta"}
HELP = """\
Enter        take the step that the prompt offers
COMMAND      any plugin or cuda-gdb command: warp next, warp print EXPR,
             fault explain, backtrace... Tab completes; `help COMMAND` explains
look         show the source, the lanes and the watched values
watch EXPR   show EXPR across the lanes after every step; unwatch EXPR ends it
again        you have rebuilt the program: check the fix
output       the end of what the program has printed
save FILE    write this session as a script for `--script`
quit         leave (or Ctrl-D). Ctrl-C interrupts the program, not the guide"""


def _mark(lane: Json) -> str:
    return _MARKS[
        "faulting" if lane["faults"] else next((state for state in _MARKS if lane["state"].startswith(state)), "gone")
    ]


def lane_strip(warp: Json) -> FormattedText:
    marks = [_mark(lane) for lane in warp["lanes"]]
    ruler = "".join(f"{lane:<9}" for lane in range(0, len(marks), 8)).rstrip()
    cells = [(_COLOURS.get(mark, ""), mark + " " * (lane % 8 == 7)) for lane, mark in enumerate(marks)]
    legend = "  ".join(f"{mark} {state}" for state, mark in _MARKS.items() if mark in marks)
    pointer = " " * (warp["focus"] + warp["focus"] // 8) + "^ this thread"
    return FormattedText([("", f"  lane {ruler}\n       "), *cells, ("", f"\n       {pointer}\n       {legend}")])


def styled(lines: str) -> FormattedText:
    """Text from the renderers, with its carets and faulting rows picked out."""
    parts = []
    for line in lines.split("\n"):
        style = "bold ansired" if line.lstrip().startswith("^") or line.endswith(("<- faults", "  <-")) else ""
        parts += [(style, text.plain(line.expandtabs())), ("", "\n")]
    return FormattedText(parts[:-1])


def toolbar(status: Json | None) -> str:
    parts = [status["state"].replace("-", " ") if status else "no debugger"]
    if status and status["block"]:
        parts.append(f"block {coords(status['block'])} thread {coords(status['thread'])}")
    return " " + " | ".join([*parts, "? help", "Ctrl-D quits"])
