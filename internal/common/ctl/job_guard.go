package ctl

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"dsfs/internal/common/proc"
)

const (
	// guardDelay spares a short command the thread that listens to the daemon.
	guardDelay = 20 * time.Millisecond
	// maxCensusPause is how long a new child can be unknown to the daemon.
	maxCensusPause = 100 * time.Millisecond
)

// ErrLost is the cause of a context that Guard has ended. End gives the reason.
var ErrLost = errors.New("its holds were lost")

// Guard looks after a granted job while this process runs its command. The
// context ends if the job's holds are lost, and the caller must then kill the
// command. Guard also tells the daemon when this process has new children, so
// that the daemon can kill them if this process dies.
//
// Do not use the job until stop has returned, which reports a loss.
func (j *Job) Guard(ctx context.Context) (guarded context.Context, stop func() (lost bool)) {
	ctx, cancel := context.WithCancelCause(ctx)
	over := make(chan struct{})
	timer := time.AfterFunc(guardDelay, func() {
		defer close(over)
		var known []int
		for pause := guardDelay; ; pause = min(2*pause, maxCensusPause) {
			if children := proc.Children(os.Getpid()); !slices.Equal(children, known) {
				known = children
				j.Census()
			}
			select {
			case <-j.Watch():
				cancel(ErrLost)
				return
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
		}
	})
	return ctx, func() bool {
		cancel(nil)
		if !timer.Stop() {
			<-over
		}
		return errors.Is(context.Cause(ctx), ErrLost)
	}
}

// Census has the daemon note this process's children now. If the daemon has
// died, Guard or End will say so.
func (j *Job) Census() { _ = j.send(Message{Census: true}) }
