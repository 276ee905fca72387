"""Runs system calls in the working directory, and prints all that they do.

Each line of input is a Python statement, with the os module's names in scope.
The transcript has its value or errno, and then every change to the tree. It
holds nothing that differs between two correct filesystems. The process has one
thread, so it may open a dataset many times over.
"""
import collections
import ctypes
import errno
import mmap
import os
import socket
import stat
import struct
import sys
import time
import zlib

ROOT, ALICE, BOB, STAFF = 0, 61001, 61002, 61100
NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 1, 3, 16
NOW, OMIT = 2**30 - 1, 2**30 - 2
AT_FDCWD, CLOCK_REALTIME_COARSE = -100, 5
libc = ctypes.CDLL(None, use_errno=True)
identity = None
Entry = collections.namedtuple("Entry", "text inode mtime ctime", defaults=(0, 0, 0))


def user(uid, *groups):
    global identity
    identity = uid, *groups
    become(*identity)


def become(uid, *groups):
    os.setresuid(ROOT, ROOT, ROOT)
    os.setgroups(groups)
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, ROOT)


def call(name, *args):
    def argument(arg):
        return ctypes.c_long(arg) if isinstance(arg, int) else arg.encode() if isinstance(arg, str) else arg

    result = getattr(libc, name)(*map(argument, args))
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def using(path, flags, action, mode=0o666):
    fd = os.open(path, flags, mode)
    try:
        return action(fd)
    finally:
        os.close(fd)


def put(path, data=b"data", flags=os.O_CREAT | os.O_TRUNC, mode=0o666):
    return using(path, os.O_WRONLY | flags, lambda fd: os.write(fd, data), mode)


def get(path, flags=0):
    return using(path, flags, lambda fd: digest(os.read(fd, 1 << 22)))


def digest(data):
    return data if len(data) < 40 else f"{len(data)} bytes, crc {zlib.crc32(data):x}"


def rename2(old, new, flags):
    call("renameat2", AT_FDCWD, old, AT_FDCWD, new, flags)


def fallocate(fd, mode, offset, length):
    call("fallocate", fd, mode, offset, length)


def touch(path, atime=NOW, mtime=NOW):
    call("utimensat", AT_FDCWD, path, struct.pack("4q", 0, atime, 0, mtime), 0)


def bind(path):
    with socket.socket(socket.AF_UNIX) as s:
        s.bind(path)


def poke(fd, offset, data, flags=mmap.MAP_SHARED):
    with mmap.mmap(fd, 0, flags) as mapping:
        mapping[offset:offset + len(data)] = data
        mapping.flush()


def run(*argv):
    """Returns a program's exit status and output."""
    import subprocess
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, close_fds=False)
    return done.returncode, done.stdout


def attempt(action, *args, **options):
    try:
        return action(*args, **options)
    except OSError as error:
        return errno.errorcode[error.errno]


def describe(st):
    size = "" if stat.S_ISDIR(st.st_mode) else f" size={st.st_size}"
    device = f" device={st.st_rdev:x}" if st.st_rdev else ""
    # Only a time that a script has set is the same in every run.
    mtime = f" mtime={st.st_mtime_ns}" if abs(st.st_mtime - time.time()) > 86400 else ""
    return f"{stat.filemode(st.st_mode)} {st.st_uid}:{st.st_gid} links={st.st_nlink}{size}{device}{mtime}"


def xattrs(path):
    names = sorted(os.listxattr(path, follow_symlinks=False))
    return {name: attempt(os.getxattr, path, name, follow_symlinks=False) for name in names}


def survey(known):
    """Returns an Entry for every path."""
    # Listing a directory would refresh the attributes that the kernel has cached.
    cached = {path: attempt(os.lstat, path) for path in known}
    tree, first_name, paths = {}, {}, ["."]
    for path in paths:
        st = cached.pop(path, None) or attempt(os.lstat, path)
        if isinstance(st, str):
            tree[path] = Entry(st)
            continue
        text = f"{describe(st)} {attempt(xattrs, path) or ''}"
        if first_name.setdefault(st.st_ino, path) != path:
            text += f" same as {first_name[st.st_ino]!a}"
        elif stat.S_ISREG(st.st_mode):
            text += f" {attempt(get, path, os.O_NOATIME)}"
        elif stat.S_ISLNK(st.st_mode):
            text += f" -> {digest(os.readlink(path.encode()))}"
        elif stat.S_ISDIR(st.st_mode) and isinstance(names := attempt(os.listdir, path), list):
            paths += [f"{path}/{name}" for name in sorted(names)]
        tree[path] = Entry(text, st.st_ino, st.st_mtime_ns, st.st_ctime_ns)
    for path, st in cached.items():
        if not isinstance(st, str) and os.path.realpath(path) == os.path.abspath(path):
            tree[path] = Entry("found, but not listed")
    return tree


def report(before):
    if identity:
        become(ROOT)
    after = survey(before)
    if identity:
        become(*identity)
    for path in sorted(before.keys() - after.keys()):
        print(f"    {path!a} is gone")
    for path, now in sorted(after.items()):
        was = before.get(path)
        if not was or was.inode != now.inode:
            print(f"    {path!a} is new: {now.text}")
        elif was != now:
            print(f"    {path!a} {now.text}" + " +mtime" * (was.mtime != now.mtime) + " +ctime" * (was.ctime != now.ctime))
    # Let the clock that stamps files move on, so that the next change shows.
    surveyed = time.time_ns()
    while time.clock_gettime_ns(CLOCK_REALTIME_COARSE) <= surveyed:
        time.sleep(0.001)
    return after


def main():
    scope = {**vars(stat), **vars(os), **globals()}
    tree = report({})
    for line in map(str.strip, sys.stdin):
        if not line or line.startswith("#"):
            continue
        try:
            code = compile(line, "input", "eval")
        except SyntaxError:
            code = compile(line, "input", "exec")
        value = attempt(eval, code, scope)
        if isinstance(value, os.stat_result):
            value = describe(value)
        print(f"{line} => {digest(value) if isinstance(value, bytes) else value!a}")
        tree = report(tree)


main()
