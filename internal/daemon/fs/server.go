package fs

import (
	"cmp"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/history"
	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/atomicjob"
	"dsfs/internal/daemon/fusedev"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/namelock"
	"dsfs/internal/daemon/retry"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/whole"
)

// Options configure a Server.
type Options struct {
	Store *store.Store
	Locks *locks.Service
	Log   *slog.Logger
	// Writes journals the writes under whole and upload rules.
	Writes *whole.Journal
	// Versions and Journal serve the versions rule. They may both be nil.
	Versions *versions.Store
	Journal  *txn.Journal
	// Activity, which may be nil, hears of the files that calls use.
	Activity *activity.Tracker
	// History, which may be nil, is told of incomplete files.
	History *history.Log
	// Mountpoint is where the mount is. Without it, watchers do not hear of the
	// daemon's own changes.
	Mountpoint string
	// NoPassthrough makes all reads and writes go through the daemon.
	NoPassthrough bool
	// Shared says that other hosts change the backing directory. The kernel then
	// caches nothing, and every transfer first checks that its hold stands.
	Shared bool
	// Memory, if set, gets what a successor needs in order to Resume.
	Memory *handover.Memory
	// Jobs has the last daemon's jobs while Resume runs.
	Jobs *atomicjob.Estate
}

// A Server serves one mount.
type Server struct {
	files      *fileSystem
	dispatcher *dispatcher
}

// fileSystem is the part of the mount that is the backing directory.
type fileSystem struct {
	fuse.RawFileSystem
	Options
	kernel Kernel
	hosts  hosts
	device uint64
	// stateDir is never shown, however its name is spelled.
	stateDir fileID
	// remote is set if closing a backing file can report lost writes.
	remote bool
	// network is set if the backing directory is on NFS or the like.
	network bool
	// judgesCallers is set if the backing filesystem is asked what each caller may do.
	judgesCallers bool
	// noPassthrough returns the reason, or nothing. It needs the kernel's INIT done.
	noPassthrough func() string

	names       namelock.Table
	root        rootCache
	directories keptDirectories
	nodes       *nodeTable
	handles     handleTable[*handle]
	listings    handleTable[*listing]
	descriptors *descriptorShares
	temps       temps
	suspensions suspensions
	retries     retry.Table[*pendingRetry]
	rewrites    rewrites
	mappings    mappings
	writes      wholeWrites
	removals    removals
	heirs       formatHeirs
	closers     verdict.Watcher
	announcer   announcer
	redone      redone
	tries       firstTries
	// rehearsing is the request that is being rehearsed, or 0.
	rehearsing atomic.Uint64
	// fileLookedUp is when a LOOKUP last found a regular file.
	fileLookedUp atomic.Pointer[time.Time]
}

// New returns a server for a connection to the mount with the given device number.
func New(kernel Kernel, device uint64, opts Options) (*Server, error) {
	f := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), Options: opts, kernel: kernel, hosts: oneHost{}, device: device}
	var err error
	f.root.fd, err = opts.Store.OpenAt(".", unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	var state unix.Stat_t
	var backing unix.Statfs_t
	var limit unix.Rlimit
	err = cmp.Or(f.root.readStat(), f.root.readACL(), unix.Fstatat(f.root.fd, dataset.StateDir, &state, 0),
		unix.Fstatfs(f.root.fd, &backing), unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if err != nil {
		_ = unix.Close(f.root.fd)
		return nil, fmt.Errorf("backing directory: %w", err)
	}
	f.stateDir, f.remote = idOf(&state), opts.Shared || remoteTypes[uint32(backing.Type)]
	f.network, f.root.remote = isNetwork(&backing), remoteTypes[uint32(backing.Type)]
	f.judgesCallers = f.network && unix.Geteuid() == 0
	if opts.Shared {
		f.hosts = sysplex{kernel: kernel, remote: remoteTypes[uint32(backing.Type)]}
	}
	f.nodes = newNodeTable(&f.root.last.st, opts.Memory)
	f.handles.last, f.listings.last, f.rewrites.memory = f.numbers(), f.numbers(), opts.Memory
	f.descriptors = newDescriptorShares(int(limit.Cur), opts.Log)
	f.announcer.memory = opts.Memory
	f.names.BeforeWait = kernel.Yield
	f.retries.Observe, f.rewrites.kept.Observe = f.observe, f.observe
	f.Locks.OnUnexempt(f.holdOpenFiles)
	f.rewrites.readers = map[reader]readsInProgress{}
	f.closers.Memory = f.Memory
	f.noPassthrough = f.passthroughProbe()
	return &Server{files: f}, nil
}

// numbers returns a counter for open files that no earlier daemon has reached.
func (f *fileSystem) numbers() *atomic.Uint64 {
	if f.Memory == nil {
		return new(atomic.Uint64)
	}
	return &f.Memory.Shared().LastOpen
}

var remoteTypes = map[uint32]bool{
	unix.NFS_SUPER_MAGIC: true, unix.CEPH_SUPER_MAGIC: true, unix.CIFS_SUPER_MAGIC: true,
	unix.SMB2_SUPER_MAGIC: true, unix.V9FS_MAGIC: true, unix.FUSE_SUPER_MAGIC: true,
}

// Attach gives the mount its .ctl/.
func (s *Server) Attach(control vfile.Tree) {
	f := s.files
	opts := &fuse.MountOptions{
		MaxWrite: fusedev.MaxWrite,
		// A RELEASE that the kernel held back would miss Settle.
		MaxBackground: 1<<16 - 1,
		EnableAcl:     true,
		ExtraCapabilities: fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_HANDLE_KILLPRIV_V2 | fuse.CAP_DONT_MASK |
			fuse.CAP_DIRECT_IO_ALLOW_MMAP | capSyncfs,
		DisableReadDirPlus: !f.hosts.alone(),
		Logger:             slog.NewLogLogger(f.Log.Handler(), slog.LevelDebug),
		PanicHandler: func(cause any) fuse.Status {
			f.Log.Error("a request failed with a panic", "cause", cause, "stack", string(debug.Stack()))
			return fuse.EIO
		},
	}
	if f.NoPassthrough || f.network || !f.hosts.alone() {
		opts.DisabledCapabilities = fuse.CAP_PASSTHROUGH
	}
	routes := &router{fileSystem: f, control: newControlFS(f, control)}
	s.dispatcher = &dispatcher{f: f, control: routes.control, protocol: fuse.NewProtocolServer(routes, opts)}
}

// Serve serves the mount until it is unmounted or its connection is closed. It calls ready
// once the kernel has agreed to it or, after Resume, once it has caught up.
func (s *Server) Serve(ready func()) error {
	f := s.files
	s.dispatcher.ready = ready
	f.announcer.start(f.Mountpoint, f.device)
	return f.kernel.Serve(s.dispatcher)
}

// Device returns the mount's device number.
func (s *Server) Device() uint64 { return s.files.device }

// Passthrough returns "on", or "off" and the reason.
func (s *Server) Passthrough() string {
	if reason := s.files.noPassthrough(); reason != "" {
		return "off (" + reason + ")"
	}
	return "on"
}

// dispatcher passes the kernel's messages to go-fuse to be decoded.
type dispatcher struct {
	f        *fileSystem
	control  *controlFS
	protocol *fuse.ProtocolServer
	ready    func()
}

func (d *dispatcher) Handle(h *fusedev.Header, in, out []byte) (length int, wait func()) {
	if !proc.Usable() {
		h.TID = 0
	}
	if h.Opcode == fusedev.OpSyncfs {
		return d.f.answerSyncfs(h, out), nil
	}
	suspensions := &d.f.suspensions
	if h.Opcode == fusedev.OpInterrupt && suspensions.interrupt(fusedev.Interrupted(in)) {
		return 0, nil
	}
	resumed := suspensions.get(h.Unique)
	defer d.f.retries.Begin(int(h.TID)).End()
	defer d.f.rewrites.kept.Begin(int(h.TID)).End()
	n, _ := d.protocol.HandleRequest([][]byte{in}, [][]byte{out}) // it fails only on a buffer that is too short
	if d.f.redone.get(h.Unique) != nil && !h.MayBeAsynchronous() {
		d.f.Locks.DropUnownedOf(int(h.TID))
	}
	if resumed != nil {
		suspensions.end(h.Unique, resumed)
	} else if s := suspensions.get(h.Unique); s != nil {
		return 0, s.wait
	} else if h.Opcode == fusedev.OpInit && d.f.redone.get(h.Unique) == nil {
		d.ready()
	}
	d.f.followRetry(h, in)
	return n, nil
}

func (d *dispatcher) Closing(in []byte) (opener uint32, blocks bool) {
	h := d.f.handles.get(fusedev.Released(in))
	if h == nil {
		return 0, false
	}
	if h.write != nil {
		h.write.verdict.Releasing()
	}
	return uint32(h.opener.tid), h.write != nil
}

func (d *dispatcher) Settles(h *fusedev.Header) bool {
	return h.Opcode == fusedev.OpRelease || h.Opcode == fusedev.OpRead && !isControl(h.Node)
}
