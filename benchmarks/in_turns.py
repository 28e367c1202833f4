"""Runs in a container: times commands in turns, so that a change of load hits all alike. Arguments: ROUNDS LINE…"""

import json
import shlex
import subprocess
import sys
import time


def wall_s(line: str) -> float:
    started_s = time.perf_counter()
    subprocess.run(shlex.split(line), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started_s


rounds = [[wall_s(line) for line in sys.argv[2:]] for _ in range(int(sys.argv[1]))]
print(json.dumps(list(zip(*rounds, strict=True))))
