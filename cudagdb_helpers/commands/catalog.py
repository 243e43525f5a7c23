"""Declares every plugin command and setting. Help, completion and the reference page are made from this.

This module loads at start-up and outside gdb too, so it imports nothing else from the package.
"""

from __future__ import annotations

from typing import NamedTuple


class Command(NamedTuple):
    syntax: str  #: the name, of two words, and then the arguments: keywords in lower case and values in upper case
    summary: str
    details: str
    example: str = ""  #: arguments that show its use
    has_asides: bool = False  #: so it takes --verbose

    @property
    def name(self) -> str:
        return " ".join(self.syntax.split()[:2])

    @property
    def usage(self) -> str:
        return f"{self.syntax}{' [--verbose]' if self.has_asides else ''} [--json]"


class Setting(NamedTuple):
    name: str
    default: bool | int | str | None  #: None is `auto`, beside `on` and `off`
    summary: str


def _stepping(name: str, what: str) -> Command:
    details = (
        "The focus stays on the chosen thread. Shows the variables that changed and the lanes that diverged. "
        "At an access that would kill the context it warns and stays; repeat it, or add --force, to go on."
    )
    return Command(f"warp {name} [N] [--force]", f"Move this warp by {what}.", details, "2")


PASTE_GAP = 0.2  #: seconds: lines that come closer together than this were pasted, not typed
GROUPS = {
    "fault": "Go from a report to the faulting thread, and explain it.",
    "warp": "Read and step the warp in focus.",
    "set cudafault": "Change a setting of the fault commands.",
    "show cudafault": "Show a setting of the fault commands.",
}
COMMANDS = (
    Command(
        "fault load FILE...",
        "Read a report and list its faults, grouped by site.",
        "Takes sanitizer text or XML, cuda-gdb transcripts and device asserts, also as .gz or .xz. "
        "A journal adds the settings and the rank of its run, and for a dump the allocations and the launch. "
        "A `.launch` file becomes the program, so that `fault run` replays it, until a report is loaded. "
        "A folder from `cudafault watch` gives the journal of the process that failed first, or its capture if no "
        "program is loaded, and names its dump. "
        "The first fault that names a thread is selected. If a file can't be read, the faults loaded before are kept.",
        "report.log",
    ),
    Command(
        "fault paste",
        "Read a report that you paste.",
        "End it with a line that says `end`, or with Ctrl-D. The text is read from standard input and never run.",
    ),
    Command(
        "fault at LOCATION block B thread T",
        "Name a fault by hand.",
        "LOCATION is FILE:LINE, FUNCTION or FUNCTION+0xOFFSET. B and T are X, X,Y or (X,Y,Z). "
        "The stop is the thread's first access there, unless `fault break` adds a condition.",
        "saxpy.cu:9 block 3 thread 232",
    ),
    Command("fault list", "List the loaded faults.", "The selected one has a star."),
    Command(
        "fault select N",
        "Choose among the loaded faults.",
        "An armed breakpoint moves to it, and so does the focus if its thread is on the GPU.",
        "2",
    ),
    Command(
        "fault break [index EXPR=VALUE] [--no-gate] [if COND]",
        "Arm the conditional breakpoint.",
        "Works before `run` and lasts through reruns; `delete` disarms it. "
        "By itself it stops at the pass whose address is bad. "
        "With `index` or `if` it stops at the thread's first pass that meets them.",
        "index id=1003",
    ),
    Command(
        "fault run [--no-gate] [--once]",
        "Run to just before the bad access, and explain it.",
        "Starts the program afresh, with the arguments of `set args`; at a terminal it asks before ending one. "
        "With no report it runs to a hardware exception. On a dump it moves the focus to the guilty thread. "
        "If the gate never fires, the program is run again without it, unless --once is given.",
        has_asides=True,
    ),
    Command(
        "fault explain",
        "Say which index went wrong, and why.",
        "Works at a live stop, after an exception, in a dump, or from the loaded report alone. "
        "After an interrupt, or in a dump of a running kernel, it says what the kernel waits for.",
        has_asides=True,
    ),
    Command(
        "fault launch",
        "Show the launch: its host stack, number, stream, sizes, arguments and their buffers.",
        "It is read from the journal of `fault run`, or from one that was loaded with a dump.",
    ),
    Command(
        "fault origin [EXPR] [--runs N]",
        "Find who wrote the bad value, or freed the buffer.",
        "If a kernel may have written it, the program is run up to twice more (or N times), to stop just before "
        "that store. Ask again there to follow the operand that explains the stored value; the others are listed. "
        "EXPR names the element or the variable to follow instead. `fault run` returns to the fault.",
        "offsets[e]",
        has_asides=True,
    ),
    Command("fault status", "Say what state the session is in, and what to do next.", "Safe in any state."),
    Command(
        "fault recover",
        "Get out of a stuck or broken session.",
        "Tries an interrupt or another warp first. Failing that it ends the program, "
        "asking first at a terminal, and runs to the fault again.",
    ),
    Command(
        "warp indices",
        "Show each lane's indices and address, and whether it is in bounds.",
        "The indices come from the source line and the address from the instruction, so it works without variables.",
    ),
    Command(
        "warp print EXPR...",
        "Show expressions across the lanes.",
        "Separate them with spaces or commas. Assignments, ++ and -- are refused. Nothing is called: "
        "an accessor is worked out from its source, and refused if that doesn't show it to be harmless. "
        "It fails if none of them is in scope.",
        "i, x[i]",
    ),
    Command(
        "warp waits",
        "Show where every warp of a stuck kernel waits, and for what.",
        "Works after an interrupt, after `attach`, and in a dump. The waiter that holds up the rest comes first; "
        "`fault explain` says why it can't go on.",
    ),
    _stepping("step", "a line, into calls"),
    _stepping("next", "a line, over calls"),
    _stepping("stepi", "an instruction"),
    Command(
        "warp back [N|VARIABLE]",
        "Move this thread back by a line, or to just before a variable was last assigned.",
        "It follows the path that the thread took, through loops, branches and calls, by running a replay of the "
        "launch to that place. On the real program it captures the launch first and ends the program, asking first "
        "at a terminal; `fault run` starts that again. If the launch doesn't take the same path twice, nothing moves.",
        "slot",
    ),
    Command(
        "warp trace EXPR... [--force] [until COND]",
        "Step line by line and record the chosen thread's values.",
        "Ends when COND holds, at the fault, when the thread exits, or after 100 steps.",
        "i sum until i > 4",
    ),
)
SETTINGS = (
    Setting("gate", True, "whether the breakpoint's condition is evaluated on the GPU"),
    Setting("padding", 0, "the bytes added after each device allocation, to match compute-sanitizer --padding"),
    Setting("pools", None, "whether the frameworks' memory pools stay on; `auto` follows the report"),
    Setting("journals", "", "the folder that keeps the journals of runs; by default they are temporary"),
    Setting("source", "", "the folders, separated by colons, that are searched to any depth for moved sources"),
    Setting("library", "", "the files and folders, separated by colons, whose code is taken for a library's"),
    Setting("own", "", "the files and folders, separated by colons, whose code is taken for your own"),
)


def find(line: str) -> Command | None:
    """Return the plugin command that a line starts with, if any."""
    return next((command for command in COMMANDS if command.name.split() == line.split()[:2]), None)
