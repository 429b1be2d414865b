"""Clocks for commands and for what they draw."""

import fcntl
import os
import pty
import re
import select
import statistics
import struct
import subprocess
import termios
import time

_ESCAPES = re.compile(rb"\x1b\[[0-9;?<>=$ ]*[A-Za-z]")


def medians(env, *commands, rounds=7):
    """Wall seconds of each command. They take turns, so that all meet the same machine; the first round warms up."""
    times = [[] for _ in commands]
    for _ in range(rounds + 1):
        for command, taken in zip(commands, times, strict=True):
            began = time.perf_counter()
            subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) for taken in times]


def p95(seconds):
    return f"p95 {statistics.quantiles(seconds, n=20)[-1] * 1000:.0f} ms"


def against(ours, theirs, peer, unit="s"):
    return f"{ours:.3g} {unit} against {theirs:.3g} {unit} for {peer}: {ours / theirs:.2f}×"


class Pty:
    """A program in a 160×48 pseudo-terminal, read without delay."""

    def __init__(self, command, env, cwd=None):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 48, 160, 0, 0))
        self.began = time.perf_counter()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(list(map(str, command)), env=env, cwd=cwd, start_new_session=True, **streams)
        os.close(slave)

    def read(self, seconds):
        return os.read(self._master, 2**20) if select.select([self._master], [], [], max(seconds, 0))[0] else b""

    def drain(self, seconds):
        deadline = time.perf_counter() + seconds
        while (left := deadline - time.perf_counter()) > 0:
            self.read(left)

    def wait_for(self, pattern, seconds=120):
        """When it was drawn."""
        drawn, deadline = b"", time.perf_counter() + seconds
        while not re.search(pattern, _ESCAPES.sub(b"", drawn).decode(errors="replace")):
            assert time.perf_counter() < deadline, f"{pattern} was never drawn: {_ESCAPES.sub(b'', drawn)[-2000:]}"
            drawn = drawn[-100_000:] + self.read(1)
        return time.perf_counter()

    def send(self, keys):
        os.write(self._master, keys.encode())

    def reaction(self, keys, pattern):
        self.read(0)
        began = time.perf_counter()
        self.send(keys)
        return self.wait_for(pattern) - began

    def click(self, x, y):
        return f"\x1b[<0;{x};{y}M\x1b[<0;{x};{y}m"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
