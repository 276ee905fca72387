"""Increments the counter in a file until standard input closes.

With "reopen" it writes through a second descriptor. With "pause" it makes one
attempt, and waits for standard input to close before writing.

Prints a line for each attempt that got as far as writing: when it began and
ended, the value that it read, and whether it is known to have been stored.
"""
import os
import select
import sys
import time

path, reopen, pause = sys.argv[1], "reopen" in sys.argv, "pause" in sys.argv


def attempt():
    start, value, stored = time.monotonic_ns(), None, False
    descriptors = []
    try:
        descriptors.append(os.open(path, os.O_RDWR))
        value = int(os.pread(descriptors[0], 10, 0))
        if pause:
            print("paused", file=sys.stderr)
            sys.stdin.read()
        if reopen:
            descriptors.append(os.open(path, os.O_WRONLY))
        os.pwrite(descriptors[-1], b"%010d" % (value + 1), 0)
        stored = True
    except OSError:
        time.sleep(0.02)
    for fd in descriptors:
        try:
            os.close(fd)
        except OSError:
            pass
    if value is not None:
        print(start, time.monotonic_ns(), value, stored, flush=True)


while not select.select([sys.stdin], [], [], 0)[0]:
    attempt()
