package job

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/restart"
	"dsfs/internal/daemon/vfile"
)

// A session is one open of the job file. All opens share an inode, whose lock a
// write holds, so Write only passes messages on to the job's goroutine.
type session struct {
	m *Manager
	// life ends if the job is lost or closed, and start also if it is ended.
	life, start context.Context
	abandon     context.CancelCauseFunc
	withdraw    context.CancelFunc
	// inbox takes one message. Its second place is for the one that the last daemon was answering.
	inbox chan ctl.Message
	// slot is that of the open, and file its ID.
	slot *handover.Slot
	file uint64
	// news yields a value when there may be a reply to read.
	news chan struct{}
	// censusDue yields a value when the client has asked for a census, and counted
	// after a census of the job or of one nested in it.
	censusDue, counted chan struct{}
	// ended is closed once the job's goroutine is done.
	ended chan struct{}
	// waiter is the job's token while it waits.
	waiter atomic.Pointer[enq.Token]
	// views is settled by the time of the grant.
	views map[string]view
	// pinned has the groups that the jobs inside it have used, if it is inside no other.
	pinned pins
	// spec is set by the first message, and never changes.
	spec *ctl.JobSpec
	// batch is set for an open of ctl.BatchFile.
	batch *batch
	// id names this run in the history.
	id string
	// running is the run of a named job, for its steps. stepped is closed at the first.
	running  atomic.Pointer[restartable]
	stepped  chan struct{}
	stepOnce sync.Once
	// begun is the job's record as a step, from its start for as long as it counts as one.
	begun atomic.Pointer[restart.Step]
	// anchor and outer are written under the manager's mu. outer has the jobs
	// that the client was a member of when it asked, innermost first.
	anchor anchor
	outer  []*session

	mu    sync.Mutex
	input jsonl.Decoder[ctl.Message]
	// output has the unread replies.
	output  []byte
	started bool
	party   locks.Party
	// adoptable is the hold of a granted job that has no members yet.
	adoptable *locks.Hold
	// adopted is that hold once it has them.
	adopted *locks.Hold
	// pending has the messages that the job's goroutine has yet to answer.
	pending     [][]byte
	wantsCensus bool
	// finished is set once the job has ended, and closed once the file is.
	finished, closed bool
	records          records
	// changes are recorded with the write that is being handled, and spent is released after that.
	changes []handover.Change
	spent   []*locks.Hold
}

var errClosed = errors.New("its 'dsfs run' was killed, or gave up waiting")

func (*session) Stream() {}

// Close takes a waiting job out of its queues before it returns, so that the job
// of a process that has exited is the cause of no refusal.
func (s *session) Close() {
	s.abandon(errClosed)
	if token := s.waiter.Load(); token != nil {
		_ = s.m.Locks.Cancel(vfile.Caller{}, *token) // it may have been granted
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.forgetIfUnused()
}

func (s *session) Write(call vfile.Call, p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.input.Feed(p, func(m ctl.Message) error { return s.accept(call.Caller(), m) })
	s.changes = append(s.changes, s.conversation())
	if err == nil {
		vfile.Commit(call, nil, s.changes...)
	} else {
		s.m.Memory.Commit(s.changes...)
	}
	for _, hold := range s.spent {
		hold.Release()
	}
	s.changes, s.spent = nil, nil
	return err
}

// awaitWrite returns once the write that brought a message has been recorded.
func (s *session) awaitWrite() {
	s.mu.Lock()
	defer s.mu.Unlock()
}

func (s *session) begin(c vfile.Caller, m ctl.Message) error {
	s.started, s.spec, s.party = true, m.Start, s.m.Locks.Describe(c)
	j := &job{session: s, user: c.User(), submitted: time.Now()}
	if err := s.m.begin(j); err != nil {
		s.finished = true
		return err
	}
	start := &startRecord{Of{s.id}, jsonl.Line(m), s.party, j.user, j.submitted}
	s.changes = append(s.changes, handover.Put(&s.records.start, start), s.slot.Put(slotRecord{start.Of}))
	return nil
}

func (s *session) accept(c vfile.Caller, m ctl.Message) error {
	switch {
	case m.Start != nil && !s.started:
		return s.begin(c, m)
	case !s.started:
		return syscall.EINVAL
	case m.Adopt != nil:
		return s.adopt(c, m.Adopt.Mark)
	case m.Next != nil:
		return s.next(m.Next)
	case m.Dismiss:
		s.dismiss()
		return nil
	case m.Census:
		s.wantsCensus = true
		signal(s.censusDue) // reading /proc can wait for an exec, which can wait for the mount
		return nil
	case m.End == nil && m.Publish == nil && m.Aside == nil, len(s.output) > ctl.MaxMessage:
		return syscall.EINVAL
	}
	if len(s.inbox) > 0 {
		return syscall.EBUSY // the last message is yet to be answered
	}
	s.pending = append(s.pending, jsonl.Line(m))
	s.deliver(m)
	return nil
}

func (s *session) deliver(m ctl.Message) {
	s.inbox <- m
	if m.End != nil {
		s.withdraw()
	}
}

func (s *session) adopt(c vfile.Caller, mark uint64) error {
	if s.adoptable == nil {
		return syscall.EINVAL
	}
	lineage := s.m.lineages.Of(s.m.Locks.Describe(c).Process())
	if !slices.Contains(lineage, s.party.Process()) {
		return syscall.EPERM
	}
	s.m.admit(s, s.adoptable, lineage[0], mark)
	s.adoptable, s.adopted = nil, s.adoptable
	return nil
}

func (s *session) Read(call vfile.Call, p []byte, _ int64) (int, error) {
	for {
		s.mu.Lock()
		n, started := copy(p, s.output), s.started
		s.output = s.output[n:]
		if n > 0 {
			vfile.Commit(call, p[:n], s.conversation())
		}
		s.mu.Unlock()
		if n > 0 || !started { // so that 'cat .ctl/*' does not hang
			return n, nil
		}
		if err := call.Wait(s.news); err != nil {
			return 0, err
		}
	}
}

func replyLine(r ctl.Reply, err error) []byte {
	r.Error = fault.From(err)
	return jsonl.Line(r)
}

// reply tells the client of a phase that the job has reached.
func (j *job) reply(p phase, line []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.phase = p
	j.send(line)
}

// answer replies to a message of a running job.
func (j *job) answer(r ctl.Reply, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending = j.pending[1:]
	j.send(replyLine(r, err))
}

// send records a reply together with what it tells of. The caller has j.mu.
func (j *job) send(line []byte) {
	j.output = append(j.output, line...)
	j.m.Memory.Commit(j.conversation(), j.progress())
	signal(j.news)
}

// signal leaves a value in a channel that has room for one, unless one is there.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wait implements locks.Waiter. It gives up if the job is ended or lost.
func (s *session) Wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-s.start.Done():
		return context.Cause(s.start)
	}
}
