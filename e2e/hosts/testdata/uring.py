"""Opens a file through io_uring, says when the submission returns, and prints the file."""
import ctypes, mmap, os, struct, sys

SETUP, ENTER, OPENAT, GETEVENTS, AT_FDCWD, SQES = 425, 426, 18, 1, -100, 0x10000000
libc = ctypes.CDLL(None, use_errno=True)
params = ctypes.create_string_buffer(120)
ring = libc.syscall(SETUP, 1, params)
assert ring >= 0, os.strerror(ctypes.get_errno())
sq_tail, cqes = struct.unpack_from("I", params, 44)[0], struct.unpack_from("I", params, 100)[0]
rings, entries = mmap.mmap(ring, 4096), mmap.mmap(ring, 64, offset=SQES)

path, flags = ctypes.create_string_buffer(os.fsencode(sys.argv[1])), getattr(os, sys.argv[2])
struct.pack_into("BBHiQQII", entries, 0, OPENAT, 0, 0, AT_FDCWD, 0, ctypes.addressof(path), 0, flags)
struct.pack_into("I", rings, sq_tail, 1)
os.access(sys.argv[1], os.R_OK)  # Only a name in the kernel's cache is opened by the submitter.
assert libc.syscall(ENTER, ring, 1, 0, 0, None, 0) == 1
print("submitted", flush=True)
libc.syscall(ENTER, ring, 0, 1, GETEVENTS, None, 0)
fd = struct.unpack_from("i", rings, cqes + 8)[0]
assert fd >= 0, os.strerror(-fd)
print(os.read(fd, 100).decode())
