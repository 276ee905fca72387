// Package etcdtest runs real etcd clusters on loopback for tests, each member in
// a process that can be killed. By default that is the test binary itself, so
// TestMain must begin with Init.
package etcdtest

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	configVar = "ETCDTEST_CONFIG"
	patience  = 30 * time.Second
)

// Init returns at once, unless the process was started to be a member.
func Init() {
	file := os.Getenv(configVar)
	if file == "" {
		return
	}
	config, err := embed.ConfigFromFile(file)
	if err == nil {
		var server *embed.Etcd
		server, err = embed.StartEtcd(config)
		if err == nil {
			err = <-server.Err()
		}
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// Options describe a cluster. The zero value has one member.
type Options struct {
	Size int
	// Program is an etcd to run in place of the one linked in.
	Program string
	// WALDirs has a directory for the write-ahead log of each of the first members.
	WALDirs []string
	// TLS makes the members demand client certificates.
	TLS *Certificates
}

// A Cluster lasts until its test ends.
type Cluster struct {
	Members []*Member
	Client  *clientv3.Client
	tb      testing.TB
}

// A Member is one server.
type Member struct {
	// Endpoint is its host and port for clients.
	Endpoint string
	tb       testing.TB
	argv     []string
	dir      string
	process  *os.Process
	exited   chan struct{}
}

// Start returns a cluster that has a leader.
func (o Options) Start(tb testing.TB) *Cluster {
	tb.Helper()
	c := &Cluster{tb: tb}
	size := max(o.Size, 1)
	addresses := reserveAddresses(tb, 2*size)
	var peers []string
	for i := range size {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", i, addresses[size+i]))
	}
	client := clientv3.Config{Endpoints: addresses[:size], Logger: zap.NewNop()}
	scheme, security := "http://", map[string]any{}
	if o.TLS != nil {
		scheme, security, client.TLS = "https://", o.TLS.serverConfig(), o.TLS.clientConfig(tb)
	}
	for i := range size {
		m := &Member{Endpoint: addresses[i], tb: tb, dir: tb.TempDir(), argv: []string{"/proc/self/exe"}}
		if o.Program != "" {
			m.argv = []string{o.Program, "--config-file", m.path("config")}
		}
		config := map[string]any{
			"name": fmt.Sprint("m", i), "data-dir": m.path("data"), "initial-cluster": strings.Join(peers, ","),
			"listen-client-urls": scheme + m.Endpoint, "advertise-client-urls": scheme + m.Endpoint,
			"listen-peer-urls": "http://" + addresses[size+i], "initial-advertise-peer-urls": "http://" + addresses[size+i],
			"heartbeat-interval": 50, "election-timeout": 500, "bcrypt-cost": 4, "log-level": "error",
		}
		if i < len(o.WALDirs) {
			config["wal-dir"] = filepath.Join(o.WALDirs[i], "wal")
		}
		maps.Copy(config, security)
		data, err := json.Marshal(config)
		require.NoError(tb, err)
		require.NoError(tb, os.WriteFile(m.path("config"), data, 0o600))
		m.Start()
		tb.Cleanup(m.Kill)
		c.Members = append(c.Members, m)
	}
	var err error
	c.Client, err = clientv3.New(client)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = c.Client.Close() })
	c.Leader()
	return c
}

// reserveAddresses keeps ports for the length of a test. A socket that is bound but
// does not listen lets a member listen there, and keeps the kernel from giving the
// port to another test while the member is starting or dead.
func reserveAddresses(tb testing.TB, n int) (addresses []string) {
	tb.Helper()
	for range n {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		require.NoError(tb, err)
		tb.Cleanup(func() { _ = unix.Close(fd) })
		require.NoError(tb, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
		require.NoError(tb, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
		name, err := unix.Getsockname(fd)
		require.NoError(tb, err)
		bound, ok := name.(*unix.SockaddrInet4)
		require.True(tb, ok)
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", bound.Port))
	}
	return addresses
}

// Endpoints returns those of all members.
func (c *Cluster) Endpoints() []string { return c.Client.Endpoints() }

// Leader waits until there is one.
func (c *Cluster) Leader() *Member {
	c.tb.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		for _, m := range c.Members {
			ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
			status, err := c.Client.Status(ctx, m.Endpoint)
			cancel()
			if err == nil && status.Leader == status.Header.MemberId {
				return m
			}
		}
	}
	log, _ := os.ReadFile(c.Members[0].path("log")) // it may have none
	c.tb.Fatalf("etcd has no leader; its log:\n%s", log)
	return nil
}

// Context returns a context for a test's own calls to etcd.
func (c *Cluster) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	c.tb.Cleanup(cancel)
	return ctx
}

// Revision returns the number of writes so far.
func (c *Cluster) Revision() int64 {
	c.tb.Helper()
	reply, err := c.Client.Get(c.Context(), "any")
	require.NoError(c.tb, err)
	return reply.Header.Revision
}

// Compact discards all history.
func (c *Cluster) Compact() {
	c.tb.Helper()
	_, err := c.Client.Put(c.Context(), "any", "")
	require.NoError(c.tb, err)
	_, err = c.Client.Compact(c.Context(), c.Revision(), clientv3.WithCompactPhysical())
	require.NoError(c.tb, err)
}

func (m *Member) path(name string) string { return filepath.Join(m.dir, name) }

// Start starts a member that is not running, on the data that it had.
func (m *Member) Start() {
	m.tb.Helper()
	log, err := os.Create(m.path("log"))
	require.NoError(m.tb, err)
	defer log.Close()
	cmd := exec.Command(m.argv[0], m.argv[1:]...)
	cmd.Env = []string{configVar + "=" + m.path("config")}
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The parent-death signal is sent when the starting thread exits.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait() // it ends by being killed
	}()
	require.NoError(m.tb, <-started)
	m.process, m.exited = cmd.Process, exited
}

// Kill sends SIGKILL, and waits for the member to exit.
func (m *Member) Kill() {
	_ = m.process.Kill() // it may be dead already
	<-m.exited
}

// Signal signals the member.
func (m *Member) Signal(sig syscall.Signal) {
	m.tb.Helper()
	require.NoError(m.tb, m.process.Signal(sig))
}

// Wipe deletes the data of a member that is not running.
func (m *Member) Wipe() {
	m.tb.Helper()
	require.NoError(m.tb, os.RemoveAll(m.path("data")))
}
