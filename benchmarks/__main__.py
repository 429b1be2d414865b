"""`make bench`, or `make bench ONLY="reading live"`. Every agent here is a stand-in or talks to a scripted API."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

BENCHMARKS = ("live", "viewing", "reading", "running", "soak", "capacity", "chaos", "limits", "verdicts")

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"unknown: {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
print(f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}; all trials are simulated")
for name in sys.argv[1:] or BENCHMARKS:
    print(f"\n{name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="agentbench-") as root:
        for label, figure in importlib.import_module(f"benchmarks.{name}").measure(Path(root)):
            print(f"  {label:<58} {figure}", flush=True)
