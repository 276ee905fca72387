"""Reads, writes, renames and removes three files at random, and fails on any
error but a missing name, or on content that is not all of one write."""
import os
import random
import sys

random.seed(sys.argv[1])
for _ in range(int(sys.argv[2])):
    name, other = random.sample("xyz", 2)
    verb = random.choice(["write", "write", "read", "read", "rename", "rename", "remove"])
    try:
        if verb == "write":
            n = random.randrange(1, 10)
            with open(name, "wb", buffering=0) as f:
                for _ in range(n):
                    f.write(b"%d" % n)
        elif verb == "read":
            with open(name) as f:
                text = f.read()
            assert text and text == str(len(text)) * len(text), (name, text)
        elif verb == "rename":
            os.rename(name, other)
        else:
            os.remove(name)
    except FileNotFoundError:
        if verb == "write":
            raise
