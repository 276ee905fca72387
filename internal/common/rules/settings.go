package rules

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
)

// Settings govern waiting on one mount. The zero value is the default.
type Settings struct {
	OnContention Contention
	// WaitTimeout is how long an open may wait. Zero is for ever.
	WaitTimeout time.Duration
	Nonblock    Nonblock
	SelfWait    SelfWait
}

// Contention is what an open of a busy dataset does.
type Contention uint8

// The values of Contention.
const (
	ContentionWait Contention = iota
	// ContentionFail refuses the open with EAGAIN.
	ContentionFail
	// ContentionObserve lets the open pass, and records the overlap.
	ContentionObserve
)

// Nonblock is what an open with O_NONBLOCK of a busy dataset does.
type Nonblock uint8

// The values of Nonblock.
const (
	NonblockWait Nonblock = iota
	NonblockFail
)

// SelfWait is what happens to a program that waits for its own hold.
type SelfWait uint8

// The values of SelfWait.
const (
	// SelfWaitAdmit lets the request into the hold.
	SelfWaitAdmit SelfWait = iota
	// SelfWaitFail refuses the request with EDEADLK.
	SelfWaitFail
	// SelfWaitWait leaves the request waiting.
	SelfWaitWait
)

var (
	contentionNames = []string{"wait", "fail", "observe"}
	nonblockNames   = []string{"wait", "fail"}
	selfWaitNames   = []string{"admit", "fail", "wait"}
)

func (c Contention) String() string { return contentionNames[c] }
func (n Nonblock) String() string   { return nonblockNames[n] }
func (s SelfWait) String() string   { return selfWaitNames[s] }

// Declare makes each setting a flag.
func (s *Settings) Declare(flags *pflag.FlagSet) {
	cli.EnumVar(flags, &s.OnContention, "on-contention", contentionNames,
		"what an open of a busy dataset does; fail is EAGAIN, and observe lets it pass and notes that in the history")
	cli.DurationVar(flags, &s.WaitTimeout, "wait-timeout", s.WaitTimeout, "fail an open with EAGAIN after waiting this long; 0 is never")
	cli.EnumVar(flags, &s.Nonblock, "nonblock", nonblockNames, "what an open with O_NONBLOCK of a busy dataset does")
	cli.EnumVar(flags, &s.SelfWait, "self-wait", selfWaitNames, "what happens to a program that waits for its own hold; fail is EDEADLK")
}

// With returns the settings as changed by assignments such as wait-timeout=5m,
// whose names and values are those of the flags.
func (s Settings) With(assignments []string) (Settings, error) {
	err := assign(s.Declare, assignments)
	return s, err
}

// assign sets the flags that declare makes.
func assign(declare func(*pflag.FlagSet), assignments []string) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	declare(flags)
	for _, assignment := range assignments {
		name, value, _ := strings.Cut(assignment, "=")
		if err := flags.Set(name, value); err != nil {
			return fmt.Errorf("%s: %w", assignment, err)
		}
	}
	return nil
}

// Status returns the settings as lines of .ctl/status.
func (s Settings) Status() [][2]string {
	return [][2]string{
		{"on_contention", s.OnContention.String()},
		{"wait_timeout", s.WaitTimeout.String()},
		{"nonblock", s.Nonblock.String()},
		{"self_wait", s.SelfWait.String()},
	}
}
