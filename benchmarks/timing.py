"""What the benchmarks share. Machines are noisy, so rivals take turns, and each is judged by its best round."""

import os
import platform
import resource
import time
import warnings
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
warnings.simplefilter("ignore")


def processor_time():
    """Return the seconds that this process and its finished children have computed for."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def best_times(rivals, rounds=3, clock=processor_time):
    """Return each function's least time in seconds, after one call that compiles it."""
    times = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, function in rivals.items():
            began = clock()
            function()
            times[name].append(clock() - began)
    return {name: min(seconds[1:]) for name, seconds in times.items()}


def hardware():
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(": ")[2] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return f"{names[0] if names else platform.processor()}, {os.cpu_count()} cores, Python {platform.python_version()}"
