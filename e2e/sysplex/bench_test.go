package sysplex_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

// rounds is how many times each client takes the lock in one iteration.
const rounds = 100

// BenchmarkOpenClose compares uncontended opens and closes, on one of three
// hosts, with locks and unlocks of etcd's own mutex.
func BenchmarkOpenClose(b *testing.B) { compareWithMutex(b, 1) }

// BenchmarkHandOver does the same with two clients on each host, all contending.
func BenchmarkHandOver(b *testing.B) { compareWithMutex(b, 6) }

func compareWithMutex(b *testing.B, clients int) {
	b.Helper()
	p := newPlex(b, threeMembers)
	var mounts []*rig.Mount
	for _, system := range []string{"a", "b", "c"} {
		mounts = append(mounts, rig.Options{Backing: p.backing, Flags: []string{p.flag(), "--system", system}}.Mount(b))
	}
	mounts[0].Write("f", "")
	var mutexes []*concurrency.Mutex
	for range clients {
		session, err := concurrency.NewSession(p.Client)
		require.NoError(b, err)
		defer session.Close()
		mutexes = append(mutexes, concurrency.NewMutex(session, "/peer"))
	}
	repeat := func(round func(client int) error) {
		rig.Together(b, clients, func(client int) (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				err = round(client)
			}
			return err
		})
	}
	rig.Compare(b, func() {
		repeat(func(client int) error {
			fd, err := unix.Open(mounts[client%len(mounts)].Path("f"), unix.O_WRONLY|unix.O_CLOEXEC, 0)
			if err != nil {
				return err
			}
			return unix.Close(fd)
		})
		mounts[0].AwaitIdle() // close returns before its release is written
	}, func() {
		repeat(func(client int) error {
			return cmp.Or(mutexes[client].Lock(b.Context()), mutexes[client].Unlock(b.Context()))
		})
	})
}
