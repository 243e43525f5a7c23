"""Stands in front of a real cuda-gdb, and sends it a signal around the first command that holds some text."""

import os
import subprocess
import sys
import threading
import time

stage, number, delay = os.environ["STAGE"].encode(), int(os.environ["SIGNAL"]), float(os.environ["DELAY"])
debugger = subprocess.Popen([os.environ["REAL"], *sys.argv[1:]], stdin=subprocess.PIPE, bufsize=0)


def forward():
    for line in open(0, "rb", buffering=0):  # noqa: SIM115
        if stage in line and not delay:
            debugger.send_signal(number)
        debugger.stdin.write(line)
        if stage in line and delay:
            time.sleep(delay)
            debugger.send_signal(number)


threading.Thread(target=forward, daemon=True).start()
os._exit(abs(debugger.wait()))
