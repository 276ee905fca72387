package sysplex

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"dsfs/enq"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/store"
	"dsfs/internal/daemon/txn"
)

const (
	// rejoinPause is the time between attempts to join again.
	rejoinPause = 250 * time.Millisecond
	// maxDrain keeps a long lease from slowing a forced unmount.
	maxDrain = 2 * time.Second
)

var errLeft = errors.New("the daemon is stopping")

// A Config says which sysplex to join, and as whom.
type Config struct {
	Etcd         clientv3.ConfigSpec
	Name, System string
	// Lease is a whole number of seconds. etcd may grant more.
	Lease time.Duration
	// Waiting, if set, is told why Join has to wait for the system's name.
	Waiting func(reason string)
	// Memory keeps the lease for a successor. It may be nil.
	Memory *handover.Memory

	// dialOptions let a test disturb the connection.
	dialOptions []grpc.DialOption
}

// A backing is the directory that the hosts share, with its journal.
type backing interface {
	ID() string
	Unfinished() (systems []string, err error)
	Recover(system string, fence func() error) error
}

// A directory is the real backing.
type directory struct {
	*store.Store
	*txn.Journal
}

// A Member is one daemon's place in a sysplex, and its locks.Table.
type Member struct {
	config  Config
	etcd    *client
	keys    keys
	id      identity
	manager enq.Manager
	// joinedAt is the revision at which it first claimed its name.
	joinedAt int64
	// margins has the last that each system announced. It belongs to the executor,
	// and outlasts a session because etcd can revoke every lease at once.
	margins map[string]time.Duration
	// These are set by Start.
	backing backing
	log     *slog.Logger

	ctx        context.Context
	stop       context.CancelCauseFunc
	supervisor sync.WaitGroup
	closing    sync.Once
	// current is the latest session, which may have lost its lease.
	current atomic.Pointer[session]
	// rejoinError is why the last attempt to join again failed.
	rejoinError atomic.Pointer[error]
	// flushCloses is the function that OnProbe named.
	flushCloses atomic.Pointer[func()]
	losses      atomic.Int64
	kept        kept
	// earlier is the lease of the inherited holds that were lost before the inherited lease began.
	earlier *lease
}

// Join takes the system's name in the sysplex. If a dead daemon has it, that
// takes up to a lease. ctx governs only the joining. A successor has the name already.
func Join(ctx context.Context, config Config) (*Member, error) {
	last, err := handover.Load[leaseRecord](config.Memory)
	if err != nil {
		return nil, err
	}
	m := &Member{config: config, etcd: newClient(config.Etcd, config.dialOptions), keys: keysOf(config.Name), margins: map[string]time.Duration{}}
	m.ctx, m.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	if len(last) > 0 {
		return m, m.adopt(last[0])
	}
	if err := m.etcd.connect(); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { m.stop(errLeft) })()
	var s *session
	m.id, err = m.identify()
	if err == nil {
		s, err = m.begin()
	}
	if err != nil {
		m.etcd.disconnect()
		return nil, err
	}
	m.current.Store(s)
	return m, nil
}

// TableID tells the sysplex from one of the same name in another etcd.
func (m *Member) TableID() string { return m.id.ID }

// Start reads the table and ends the transactions that dead daemons left. From then
// until Close, the member joins again whenever it loses its lease.
func (m *Member) Start(ctx context.Context, s *store.Store, journal *txn.Journal, log *slog.Logger) error {
	return m.startOn(ctx, directory{s, journal}, log)
}

func (m *Member) startOn(ctx context.Context, b backing, log *slog.Logger) error {
	defer context.AfterFunc(ctx, func() { m.stop(errLeft) })()
	m.backing, m.log = b, log
	if err := m.current.Load().start(); err != nil {
		return err
	}
	m.supervisor.Go(m.supervise)
	return nil
}

// TokenPrefix is unique to this mount, among all that the sysplex has had.
func (m *Member) TokenPrefix() string { return strconv.FormatInt(m.joinedAt, 36) + "-" }

// Close leaves the sysplex. Whatever the system still holds passes to the
// others, with no wait for the lease to expire.
func (m *Member) Close() {
	m.closing.Do(func() {
		s := m.current.Load()
		s.mu.Lock()
		holding := s.replica.Systems()[m.config.System]
		s.mu.Unlock()
		m.stop(errLeft)
		m.supervisor.Wait()
		if holding { // I/O may be under way
			time.Sleep(min(s.lease.margin(), maxDrain))
		}
		m.current.Load().leave(errLeft)
		m.etcd.disconnect()
	})
}

func (m *Member) supervise() {
	for {
		lost := m.current.Load()
		<-lost.lease.Done()
		if m.ctx.Err() != nil {
			return
		}
		m.losses.Add(1)
		m.log.Warn("lease lost; open datasets now fail, and jobs are stopped", "reason", lost.lease.Err())
		for err := m.rejoin(); err != nil; err = m.rejoin() {
			if m.ctx.Err() != nil {
				return
			}
			if last := m.rejoinError.Swap(&err); last == nil || (*last).Error() != err.Error() {
				m.log.Warn("cannot rejoin the sysplex yet", "error", err)
			}
			pause(m.ctx, rejoinPause)
		}
		m.rejoinError.Store(nil)
		m.log.Info("rejoined the sysplex")
	}
}

func (m *Member) rejoin() error {
	lost := m.current.Load()
	lost.end(nil)
	// I/O that was under way has the rest of the lease to finish in.
	pause(m.ctx, lost.lease.ttl-max(lost.lease.age(), lost.lease.trust()))
	if err := m.etcd.connect(); err != nil {
		return err
	}
	id, err := m.identify()
	if err != nil {
		return err
	}
	if id != m.id {
		return fmt.Errorf("etcd at %s has lost sysplex %q; unmount it on every host, and then mount again", m.etcd.endpoints, m.config.Name)
	}
	if err := m.etcd.revoke(m.ctx, dialTimeout, lost.lease); err != nil {
		return err
	}
	s, err := m.begin()
	if err != nil {
		return err
	}
	m.current.Store(s)
	err = s.start()
	if err != nil {
		s.lease.lose(err)
	}
	return err
}
