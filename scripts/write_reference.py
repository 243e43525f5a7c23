"""Print the reference page, from the declarations of the commands.

Usage: .venv/bin/python scripts/write_reference.py > docs/reference.md
"""

import argparse

from cudagdb_helpers.cli import parser
from cudagdb_helpers.commands import catalog


def option_rows(command: argparse.ArgumentParser) -> list[str]:
    rows = []
    for action in command._actions:
        if action.dest != "help" and action.help != argparse.SUPPRESS:
            value = "|".join(action.choices) if action.choices else action.metavar
            name = " ".join(filter(None, [*action.option_strings, str(value or "")])).replace("|", "\\|")
            rows.append(f"| `{name}` | {(action.help or '') % {'default': action.default}} |")
    return ["| Argument | Meaning |", "|---|---|", *rows, ""] if rows else []


top, commands = parser.build()
lines = ["# Command reference", "", "<!-- Written by scripts/write_reference.py. -->", "", "## In the shell", ""]
lines += [f"{top.epilog} Results go to stdout, progress to stderr.", ""]
for name, command in commands.items():
    lines += [
        f"### cudafault {name}",
        "",
        f"    {command.usage}",
        "",
        f"{command.description}",
        "",
        *option_rows(command),
    ]
lines += ["## In cuda-gdb", "", "With `--json`, a command prints its result as one line of JSON.", ""]
for declared in catalog.COMMANDS:
    lines += [f"### {declared.name}", "", f"    {declared.usage}", "", f"{declared.summary} {declared.details}", ""]
    if declared.example:
        lines += [f"Example: `{declared.name} {declared.example}`", ""]
lines += ["### Settings", "", "| `set cudafault ...` | Default | Sets |", "|---|---|---|"]
for setting in catalog.SETTINGS:
    default = {"True": "on", "None": "auto", "": "none"}.get(str(setting.default), setting.default)
    lines.append(f"| `{setting.name}` | {default} | {setting.summary} |")
print("\n".join(lines))
