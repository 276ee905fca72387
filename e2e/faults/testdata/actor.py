"""Does random work on a mount, and fails if it sees exclusion or content broken.

    actor.py WITNESS SEED [--old NAME | --shr NAME]...

With no flags it works on any file. With them it is the command of a job that
holds those datasets, and works on those.

WITNESS is a file outside the mount. Whatever dsfs grants, the actor also locks
a byte of the witness, without waiting, which must succeed. The kernel drops such
a lock before it closes a killed process's files.

The files in bank/ keep their names, and the witness has the checksum of each.
Those in pool/ come and go, and each begins with its own checksum.
"""
import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import random
import sys
import time
import zlib

ACCOUNTS, UNFINISHED = 4, bytes(4)
NAMED, INODES = 100, 1000
witness = os.open(sys.argv[1], os.O_RDWR)
libc = ctypes.CDLL(None, use_errno=True)
random.seed(sys.argv[2])
job = dict(zip(sys.argv[4::2], sys.argv[3::2]))


@contextlib.contextmanager
def witnessed(byte, exclusive):
    try:
        fcntl.lockf(witness, fcntl.LOCK_NB | (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH), 1, byte)
    except OSError:
        raise AssertionError(f"two parties were granted {byte}") from None
    try:
        yield
    finally:
        fcntl.lockf(witness, fcntl.LOCK_UN, 1, byte)


@contextlib.contextmanager
def opened(path, flags):
    fd = os.open(path, flags, 0o644)
    try:
        with witnessed(INODES + os.fstat(fd).st_ino % 2**60, flags != os.O_RDONLY):
            if random.random() < 0.2:
                time.sleep(random.random() / 200)
            yield fd
    finally:
        os.close(fd)


def checksum(data):
    return (zlib.crc32(data) | 1).to_bytes(4, "big")


def load(fd):
    size = os.fstat(fd).st_size
    if size and random.random() < 0.2:
        with mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
            return mapping[:]
    data = os.pread(fd, size + 1, 0)
    assert len(data) == size, f"read {len(data)} bytes of {size}"
    return data


def store(fd, offset):
    data = random.randbytes(random.choice((2, 100, 100, 9000, 200000)))
    os.ftruncate(fd, offset + len(data))
    half = len(data) // 2
    if random.random() < 0.2:
        with mmap.mmap(fd, 0) as mapping:
            mapping[offset:] = data
    else:
        os.pwrite(fd, data[:half], offset)
        os.pwrite(fd, data[half:], offset + half)
    return checksum(data)


def account(n, writes, then=None):
    with opened(f"bank/{n}", os.O_RDWR if writes else os.O_RDONLY) as fd:
        with contextlib.nullcontext() if job else witnessed(n, writes):
            assert os.pread(witness, 4, 4 * n) in (UNFINISHED, checksum(load(fd))), f"bank/{n} is not as last written"
            if writes:
                os.pwrite(witness, UNFINISHED, 4 * n)
                os.pwrite(witness, store(fd, 0), 4 * n)
            if then:
                then()


def any_account():
    account(random.randrange(ACCOUNTS), random.random() < 0.5)


def two_accounts():
    first, second = random.sample(range(ACCOUNTS), 2)
    account(first, True, lambda: account(second, True))


def directory():
    return "pool/" + random.choice("de")


def name():
    return random.choice(("pool", directory())) + "/" + random.choice("abc")


def read(path=None):
    with opened(path or name(), os.O_RDONLY) as fd:
        data = load(fd)
        assert data[:4] in (b"", UNFINISHED, checksum(data[4:])), "a file is torn"


def write(path=None):
    with opened(path or name(), os.O_RDWR | os.O_CREAT | random.choice((0, os.O_TRUNC))) as fd:
        os.pwrite(fd, UNFINISHED, 0)
        os.pwrite(fd, store(fd, 4), 0)


def replace():
    temporary = f"pool/new{random.randrange(20)}"
    write(temporary)
    os.rename(temporary, name())


def read_or_spawn():
    """A failed open may leave a grant behind, for which the child must not wait."""
    path = name()
    try:
        read(path)
    except FileNotFoundError:
        create = (os.POSIX_SPAWN_OPEN, 1, path, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            os.waitpid(os.posix_spawn("/bin/true", ["true"], {}, file_actions=[create]), 0)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None


def take_free_name():
    """The kernel refuses a retry whose target has appeared, and the next call must still wait."""
    at_cwd, no_replace, source = -100, 1, name()
    for target in name(), name():
        if libc.renameat2(at_cwd, source.encode(), at_cwd, target.encode(), no_replace) == 0:
            return
        if (code := ctypes.get_errno()) != errno.EEXIST:
            raise OSError(code, os.strerror(code), source, None, target)


def enqueue():
    exclusive = random.random() < 0.5
    with open(".ctl/enq/system/STRESS/r", "wb" if exclusive else "rb", 0), witnessed(NAMED, exclusive):
        time.sleep(0.001)


def as_outsider():
    for action in random.choices((
        any_account, any_account, two_accounts, read, read, write, write, replace, enqueue, read_or_spawn, take_free_name,
        lambda: os.rename(name(), name()), lambda: os.link(name(), name()), lambda: os.unlink(name()),
        lambda: os.truncate(name(), 0), lambda: os.listdir(directory()), lambda: os.stat(name()),
        lambda: os.mkdir(directory()), lambda: os.rmdir(directory()), lambda: os.rename(directory(), directory()),
    ), k=60):
        expected = [errno.ECANCELED] + [errno.EDEADLK] * (action is two_accounts)
        if action not in (any_account, two_accounts, enqueue):
            expected += [errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY]
        try:
            action()
        except OSError as error:
            # The kernel repeats a call that has waited only once. That may be too
            # few if a directory on its path was replaced meanwhile.
            if any(str(path).startswith(("pool/d", "pool/e")) for path in (error.filename, error.filename2)):
                expected += [errno.EBUSY, errno.ESTALE]
            if error.errno not in expected:
                raise


def as_job():
    held = {n: flag == "--old" for n in range(ACCOUNTS) if (flag := job.get(f"bank/{n}", job.get("bank")))}
    with contextlib.ExitStack() as locks:
        for n, exclusive in held.items():
            locks.enter_context(witnessed(n, exclusive))
        for n in random.choices(list(held), k=6):
            account(n, held[n])


as_job() if job else as_outsider()
