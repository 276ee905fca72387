package rules

import "time"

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
