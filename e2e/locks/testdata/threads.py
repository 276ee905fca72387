"""Shares files among the threads of one process. Threads.java does the same."""
import sys
import threading

MODES = {"SHR": "rb", "OLD": "ab"}


def matrix():
    """Opens a file from two threads in each pair of modes, a line of input apart."""
    for held in MODES:
        for wanted in MODES:
            name = f"{held}-{wanted}"
            finish = threading.Event()

            def second():
                with open(name, MODES[wanted]):
                    finish.wait()

            with open(name, MODES[held]):
                thread = threading.Thread(target=second)
                thread.start()
                sys.stdin.readline()
            finish.set()
            thread.join()


def work(letter):
    for _ in range(50):
        with open("counter", "r+") as f:
            n = int(f.read())
            f.seek(0)
            f.write(str(n + 1))
    for _ in range(10):
        with open("records", "ab", buffering=0) as f:
            for _ in range(10):
                f.write(letter.encode())
            f.write(b"\n")


matrix()
threads = [threading.Thread(target=work, args=(letter,)) for letter in "abcdefgh"]
for t in threads:
    t.start()
for t in threads:
    t.join()
