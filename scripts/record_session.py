"""Run a real cuda-gdb session with the plugin, and print its screens as an animated SVG. It needs a GPU.

Usage: python3 scripts/record_session.py > docs/session.svg
"""

import html
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import pexpect
import pyte

ROOT = Path(__file__).resolve().parents[1]
COLUMNS, ROWS, WIDTH, HEIGHT = 80, 34, 8.4, 17
PROMPT = "(cuda-gdb) "
QUIET = ("set print thread-events off", "set print inferior-events off", "set pagination off", "set confirm off")
#: Each command, with the seconds for which its answer is shown.
COMMANDS = {
    "source plugin.py": 0.5,
    "fault load report.log": 2,
    "fault run": 9,
    "warp back": 4,
    "warp print i, ids[i]": 6,
}


def screens(folder: Path) -> Iterator[tuple[list[str], float]]:
    """Yield the screen as each command is typed and as it is answered, with its seconds."""
    screen = pyte.Screen(COLUMNS, ROWS)
    words = ["-q", "-nx", *(word for setting in QUIET for word in ("-iex", setting)), "./late_gather"]
    debugger = pexpect.spawn("cuda-gdb", words, cwd=folder, dimensions=(ROWS, COLUMNS), timeout=60)
    stream = pyte.ByteStream(screen)
    for command, seconds in {"": 0.5, **COMMANDS}.items():
        if command:
            lines = list(screen.display)
            lines[screen.cursor.y] = PROMPT + command
            yield lines, 1.2
            debugger.sendline(command)
        debugger.expect_exact(PROMPT)
        stream.feed(debugger.before + debugger.after)
        yield list(screen.display), seconds
    debugger.sendline("quit")
    debugger.expect(pexpect.EOF)


def row(number: int, line: str) -> str:
    colour = "#7ee787" if line.startswith(PROMPT) else "#ff9492" if "^^" in line or "<- faults" in line else "#e6edf3"
    return f'<text x="12" y="{(number + 1.4) * HEIGHT:.0f}" fill="{colour}">{html.escape(line.rstrip())}</text>'


def animation(frames: list[tuple[list[str], float]]) -> str:
    """Show each screen in turn. A viewer that can't animate shows the one that stays longest."""
    ends, longest = list(accumulate(seconds for _, seconds in frames)), max(seconds for _, seconds in frames)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{COLUMNS * WIDTH + 24:.0f}" height="{(ROWS + 1) * HEIGHT}" '
        'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="13.9" xml:space="preserve">',
        '<style>text { white-space: pre }</style><rect width="100%" height="100%" rx="6" fill="#0d1117"/>',
    ]
    for (lines, seconds), end in zip(frames, ends, strict=True):
        times = f"0;{(end - seconds) / ends[-1]:.4f};{end / ends[-1]:.4f}"
        parts += [
            f'<g opacity="{int(seconds == longest)}"><animate attributeName="opacity" calcMode="discrete" '
            f'values="0;1;0" keyTimes="{times}" dur="{ends[-1]:g}s" repeatCount="indefinite"/>',
            *(row(number, line) for number, line in enumerate(lines) if line.strip()),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>"])


with tempfile.TemporaryDirectory() as name:
    shutil.copy(ROOT / "examples" / "faults" / "late_gather.cu", name)
    Path(name, "plugin.py").symlink_to(ROOT / "plugin" / "plugin.py")
    subprocess.run(["nvcc", "-arch=native", "-g", "-G", "late_gather.cu", "-o", "late_gather"], cwd=name, check=True)
    subprocess.run(["compute-sanitizer", "--log-file", "report.log", "./late_gather"], cwd=name, capture_output=True)
    print(animation(list(screens(Path(name)))))
