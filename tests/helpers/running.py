"""Runs the product as its users do: from a shell, or in cuda-gdb."""

import json
import os
import subprocess
import sys
from pathlib import Path

from cudagdb_helpers.model.events import GuardSide, Settings
from cudagdb_helpers.render.formats.text import render
from helpers.consistency import contradictions
from helpers.paths import PLUGIN, ROOT

CUDAFAULT = [sys.executable, "-m", "cudagdb_helpers"]
TIME_LIMIT = int(os.environ.get("CUDAFAULT_TEST_TIME_LIMIT", 150))
BUILDS = {"debug": ["-g", "-G"], "lineinfo": ["-lineinfo"], "release": []}
GUARDED = Settings(unpooled=True, guard=GuardSide.AFTER, marks=True)


def run(command, env=None, timeout=TIME_LIMIT, **options):
    variables = {**os.environ, "CUDAFAULT_DEBUG": "1", **{name: str(value) for name, value in (env or {}).items()}}
    paths = [ROOT, (env or {}).get("PYTHONPATH"), os.environ.get("PYTHONPATH")]
    variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="replace",
        env=variables,
        timeout=timeout,
        **options,
    )


def cudafault(*words, **options):
    return run([*CUDAFAULT, *words], **options)


def as_json(command, *words, **options):
    done = cudafault(command, "--json", *words, **options)
    assert done.stdout.startswith("{"), done.stderr
    result = json.loads(done.stdout)
    print(*(line for line in done.stderr.splitlines() if not line.startswith("debug: ")), render(result), sep="\n")
    assert done.returncode == {"clean": 0, "fault": 1}.get(result["verdict"], 3), done.stderr[-1500:]
    assert not contradictions(result)
    return result


def in_gdb(debugger, *commands, program=(), **options):
    """Run commands in a batch cuda-gdb with the plugin. `.results` holds what the `--json` ones printed."""
    script = [word for command in (f"source {PLUGIN}", *commands) for word in ("-ex", command)]
    done = run([debugger, "-nx", "-q", "-batch", *script, *(["--args", *program] if program else [])], **options)
    done.results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')]
    done.said = done.stdout + done.stderr
    print(*[line[:200] for line in done.said.splitlines() if not line.startswith("debug: ")][-60:], sep="\n")
    assert "Traceback" not in done.said
    assert not any(map(contradictions, done.results))
    return done


def processes_mentioning(text):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            found += [int(entry.name)] * (str(text).encode() in (entry / "cmdline").read_bytes())
        except OSError:
            continue
    return found
