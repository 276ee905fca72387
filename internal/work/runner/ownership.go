package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/queue"
	"dsfs/internal/work/spool"
)

// An ownership is what keeps a queue from being removed: an owner, or a detach token.
type ownership struct {
	// owner is 0 if there is none.
	owner   int
	token   string
	expired bool
	// cancel stops watching for its end.
	cancel func()
}

func (r *Runner) setOwnership(t *ownership) {
	if r.ownership != nil {
		r.ownership.cancel()
	}
	r.ownership = t
}

// own ends the queue when owner exits, unless that is zero. The runner is locked.
func (r *Runner) own(owner proc.ID) {
	t := &ownership{owner: owner.PID, cancel: func() {}}
	r.setOwnership(t)
	if owner.PID == 0 {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.cancel = cancel
	go func() {
		awaitExit(ctx, owner)
		r.mu.Lock()
		current := r.ownership == t
		r.mu.Unlock()
		if current {
			r.Abandon(fmt.Sprintf("its owner (pid %d) exited; 'dsfs work detach' lets a queue outlive its owner", owner.PID))
		}
	}()
}

func awaitExit(ctx context.Context, id proc.ID) {
	fd, err := unix.PidfdOpen(id.PID, unix.PIDFD_NONBLOCK)
	if err != nil {
		return
	}
	pidfd := os.NewFile(uintptr(fd), "owner")
	defer pidfd.Close()
	defer context.AfterFunc(ctx, func() { _ = pidfd.Close() })()
	if raw, err := pidfd.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { return !id.Alive() }) // it fails only when closed
	}
}

// detach frees the queue from its owner, and returns the token for attach.
func (r *Runner) detach(life time.Duration) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &ownership{token: r.Name + wire.TokenSeparator + rand.Text()}
	timer := time.AfterFunc(life, func() { r.expire(t) })
	t.cancel = func() { timer.Stop() }
	r.setOwnership(t)
	return t.token
}

// expire lets the work finish, since to kill it would lose more than output.
func (r *Runner) expire(t *ownership) {
	r.mu.Lock()
	t.expired = r.ownership == t
	r.mu.Unlock()
	if t.expired {
		r.Queue.Close()
		r.Queue.Resume()
		r.Queue.AwaitFinish(context.Background())
		r.collecting.Lock() // whoever is collecting gets the rest first
		defer r.collecting.Unlock()
		r.Leave("its detach token expired" + r.saveOutput())
	}
}

// saveOutput writes to a file the output that no one has collected. It returns the end
// of a sentence that says so, or nothing if there was none.
func (r *Runner) saveOutput() string {
	file, err := os.CreateTemp(spool.Dir(), "dsfs-output-"+r.Name+"-")
	if err != nil {
		return ", and its output could not be kept: " + err.Error()
	}
	var size int64
	_, err = r.Queue.Collect(context.Background(), wire.Sync, false, func(batch []queue.Delivery) (int, error) {
		for i, d := range batch {
			n, err := io.Copy(file, d.Body())
			if err != nil {
				return i, err
			}
			size += n
		}
		return len(batch), nil
	})
	if err := cmp.Or(err, file.Close()); err != nil {
		return fmt.Sprintf(", and only part of its output is in %s: %v", file.Name(), err)
	}
	if size == 0 {
		_ = os.Remove(file.Name()) // an empty file does no harm
		return ""
	}
	return "; its output is in " + file.Name()
}

func (r *Runner) attach(token string, owner proc.ID) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch t := r.ownership; {
	case t.token == "":
		return fmt.Errorf("the token is not valid: queue %s is not detached, and a token works only once", r.Name)
	case subtle.ConstantTimeCompare([]byte(token), []byte(t.token)) != 1:
		return fmt.Errorf("the token is not valid: it is not the latest that queue %s gave", r.Name)
	case t.expired:
		return fmt.Errorf("the token has expired; queue %s will be removed when its items have run", r.Name)
	}
	r.own(owner)
	return nil
}
