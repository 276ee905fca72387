"""Uses a mount in one way until told to stop. Any error, or anything torn, ends it with a traceback.

Usage: actor.py ROLE ID OUTSIDE. OUTSIDE is a directory off the mount. Prints how many rounds it made.
"""
import contextlib
import ctypes
import mmap
import os
import random
import signal
import subprocess
import sys
import zlib

role, me, outside = sys.argv[1:]
random.seed(me)
SIZE = 20_000


def content(n):
    body = (b"%012d\n" % n * SIZE)[: SIZE - 8]
    return body + b"%08x" % zlib.crc32(body)


def number(data):
    assert len(data) == SIZE and data == content(int(data[:12])), ("torn", len(data), data[:30], data[-30:])
    return int(data[:12])


@contextlib.contextmanager
def alone(name):
    """Fails if two writers of a file overlap."""
    os.mkdir(f"{outside}/{name}")
    yield
    os.rmdir(f"{outside}/{name}")


def count(_):
    with open("counter", "r+b", buffering=0) as f, alone("counter"):
        new = content(number(f.read()) + 1)
        f.seek(0)
        f.write(new[:9000])
        f.write(new[9000:])


def mapping(_):
    with open("counter", "r+b") as f:
        pages = mmap.mmap(f.fileno(), 0)
    with pages, alone("counter"):
        pages[:] = content(number(pages[:]) + 1)
        pages.flush()


def read(_):
    with open(random.choice(["counter", "replaced", "whole"]), "rb") as f:
        number(f.read())


def append(n):
    with open("log", "ab", buffering=0) as f:
        for part in range(3):
            f.write(b"%s %d\n" % (me.encode(), 3 * n + part))


def replace(n):
    with open(f"new{me}", "xb") as f:
        f.write(content(n))
    os.rename(f"new{me}", "replaced")


def whole(n):
    if n % 4 == 3:
        child = os.fork()
        if child == 0:
            os.write(os.open("whole", os.O_WRONLY | os.O_TRUNC), b"half")
            os.kill(os.getpid(), signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        return
    with open("whole", "wb", buffering=0) as f:
        f.write(content(n)[:9000])
        f.write(content(n)[9000:])
    with open("whole", "rb") as f:
        assert number(f.read()) == n, "a write that succeeded was taken back"


def names(n):
    """Makes each call that would fail, or do something else, if it were made twice."""
    d = f"dir{me}"
    os.mkdir(d)
    fd = os.open(f"{d}/a", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o444)
    os.write(fd, b"a%d" % n)
    os.link(f"{d}/a", f"{d}/b")
    os.symlink("b", f"{d}/s")
    os.mkfifo(f"{d}/p")
    os.unlink(f"{d}/a")
    temporary = os.open(d, os.O_TMPFILE | os.O_WRONLY, 0o644)
    os.write(temporary, b"t")
    assert libc.linkat(-100, b"/proc/self/fd/%d" % temporary, -100, f"{d}/t".encode(), 0x400) == 0, ctypes.get_errno()
    os.close(temporary)
    os.setxattr(f"{d}/t", "user.k", b"v", os.XATTR_CREATE)
    os.removexattr(f"{d}/t", "user.k")
    os.rename(d, d + "x")
    d += "x"
    assert libc.renameat2(-100, f"{d}/b".encode(), -100, f"{d}/t".encode(), 2) == 0, ctypes.get_errno()
    with open(f"{d}/s", "rb") as f:
        assert f.read() == b"t"
    assert sorted(os.listdir(d)) == ["b", "p", "s", "t"]
    for name in "bpst":
        os.unlink(f"{d}/{name}")
    os.rmdir(d)
    assert os.pread(fd, 99, 0) == b"a%d" % n
    os.close(fd)


def atomic(n):
    a, b = random.sample(range(3), 2)
    status = 3 * (n % 3 == 2)
    script = f"x=$(cat bank/{a}); echo $((x-1)) >bank/{a}; echo {me} >>bank/log; x=$(cat bank/{b}); echo $((x+1)) >bank/{b}; exit {status}"
    job = subprocess.run(["dsfs", "run", "--atomic", "--retries", "50", "--", "sh", "-ec", script], capture_output=True)
    assert job.returncode == status, job


def transform(_):
    subprocess.run(["dsfs", "map", "-j", "2", "--in-place", "items/a", "items/b", "--", "awk", "{print $1+1}"], check=True)


libc = ctypes.CDLL(None, use_errno=True)
rounds = 0
while not os.path.exists(f"{outside}/stop"):
    if role == "setup":
        for name in "counter", "replaced", "whole":
            with open(name, "wb") as f:
                f.write(content(0))
        break
    globals()[role](rounds)
    rounds += 1
print(rounds)
