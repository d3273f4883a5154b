"""Runs a command with a terminal as its stdout, and prints what the terminal received.

usage: in_terminal.py COMMAND...
"""

import contextlib
import os
import subprocess
import sys

if __name__ == "__main__":
    screen, terminal = os.openpty()
    with subprocess.Popen(sys.argv[1:], stdout=terminal) as process:
        os.close(terminal)
        # Linux reports the end of a terminal's output as an error.
        with contextlib.suppress(OSError):
            while received := os.read(screen, 4096):
                sys.stdout.buffer.write(received)
    sys.exit(process.returncode)
