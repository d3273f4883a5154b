"""Runs a command, and prints the peak resident bytes that the kernel counted for it.

usage: peak_memory.py [--show] COMMAND...

With --show, what the command prints comes first.
"""

import resource
import subprocess
import sys

if __name__ == "__main__":
    show = sys.argv[1] == "--show"
    subprocess.run(
        sys.argv[1 + show :], check=True, stdout=None if show else subprocess.DEVNULL
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(peak if sys.platform == "darwin" else peak * 1024)
