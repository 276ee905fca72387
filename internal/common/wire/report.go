package wire

import (
	"fmt"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
)

// A Report hands over output. Its body follows it: the result, standard
// output and standard error, of the sizes given.
type Report struct {
	// Item is 0 if this is only output: a hook's, or what an item has flushed.
	Item int        `json:"item,omitempty"`
	Args []ctl.Text `json:"args,omitempty"`
	// Input is set for an item of a map.
	Input ctl.Text `json:"input,omitempty"`
	Then  ctl.Text `json:"then,omitempty"`
	Ending

	Result int64 `json:"result,omitempty"`
	Stdout int64 `json:"stdout,omitempty"`
	Stderr int64 `json:"stderr,omitempty"`
}

// An Ending is how an item ended.
type Ending struct {
	// Exit is the command's status, or else one of the Exit constants.
	Exit int `json:"exit"`
	// Error is empty if the item succeeded.
	Error    string `json:"error,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
}

// The statuses of an item whose command gave none. They are those of the
// shell and timeout(1).
const (
	ExitFailed   = 1
	ExitBusy     = 75
	ExitTimedOut = 124
	ExitSignal   = launch.StatusSignal
)

// An Outcome ends a collection.
type Outcome struct {
	// Unfinished is the number of items left when the time ran out.
	Unfinished int  `json:"unfinished,omitempty"`
	TimedOut   bool `json:"timed_out,omitempty"`
	// Problems are the failures that belong to no one item.
	Problems []string `json:"problems,omitempty"`
}

// A State is where an item, or a queue, has got to.
type State string

// The states of an item.
const (
	Queued    State = "queued"
	Waiting   State = "waiting"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cleared   State = "cleared"
	// Skipped is an item of a map that turned out to be done already.
	Skipped State = "skipped"
)

// The states of a queue.
const (
	Open   State = "open"
	Paused State = "paused"
	Closed State = "closed"
	// Finished follows Closed, once every item and hook has run.
	Finished State = "finished"
	// Silent is a queue whose runner does not answer, as when it is stopped.
	Silent State = "silent"
)

// Status is a queue's status.json.
type Status struct {
	Name     string `json:"name"`
	State    State  `json:"state"`
	Detached bool   `json:"detached"`
	Category string `json:"category"`
	UID      uint32 `json:"uid"`
	// PID is the runner's, and Owner is 0 if no process owns the queue.
	PID           int       `json:"pid"`
	Owner         int       `json:"owner"`
	Created       time.Time `json:"created"`
	Workers       int       `json:"workers"`
	ActiveWorkers int       `json:"active_workers"`
	Counts
	Problems []string `json:"problems"`
}

// Counts are a queue's items by state. Uncollected ones are also counted as
// Succeeded, Failed or Skipped.
type Counts struct {
	Queued      int `json:"queued"`
	Waiting     int `json:"waiting"`
	Running     int `json:"running"`
	Succeeded   int `json:"succeeded"`
	Failed      int `json:"failed"`
	Cleared     int `json:"cleared"`
	Skipped     int `json:"skipped"`
	Uncollected int `json:"uncollected"`
}

// Unfinished returns the number of items that have yet to end.
func (c Counts) Unfinished() int { return c.Queued + c.Waiting + c.Running }

// Total returns the number of items that have been added.
func (c Counts) Total() int { return c.Unfinished() + c.Succeeded + c.Failed + c.Cleared + c.Skipped }

// Text returns the status as "key: value" lines, with the keys of the JSON.
func (s Status) Text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "name: %s\nstate: %s\ndetached: %t\ncategory: %s\n", s.Name, ctl.Escape(string(s.State)), s.Detached, s.Category)
	fmt.Fprintf(&b, "uid: %d\npid: %d\nowner: %d\ncreated: %s\n", s.UID, s.PID, s.Owner, s.Created.Format(time.RFC3339))
	fmt.Fprintf(&b, "workers: %d\nactive_workers: %d\n", s.Workers, s.ActiveWorkers)
	fmt.Fprintf(&b, "queued: %d\nwaiting: %d\nrunning: %d\n", s.Queued, s.Waiting, s.Running)
	fmt.Fprintf(&b, "succeeded: %d\nfailed: %d\ncleared: %d\nuncollected: %d\n", s.Succeeded, s.Failed, s.Cleared, s.Uncollected)
	fmt.Fprintf(&b, "skipped: %d\n", s.Skipped)
	for _, problem := range s.Problems {
		fmt.Fprintf(&b, "problem: %s\n", ctl.Escape(problem))
	}
	return b.String()
}

// Args is a command line in public JSON.
type Args struct {
	Args []string `json:"args"`
	// Encoded is set, and exact, when a word is not UTF-8.
	Encoded []ctl.Text `json:"args_encoded,omitempty"`
}

// ArgsOf returns the public form of a command line.
func ArgsOf(words []string) Args {
	for _, word := range words {
		if ctl.Exact(word) != "" {
			return Args{Args: words, Encoded: Texts(words)}
		}
	}
	return Args{Args: words}
}

// A Row is one element of items.json.
type Row struct {
	Item  int    `json:"item"`
	State State  `json:"state"`
	Input string `json:"input,omitempty"`
	Args
	// Token is that of the item's enqueue, while it waits or runs.
	Token  string `json:"token,omitempty"`
	Worker int    `json:"worker,omitempty"`
	*Ending
	Collected bool `json:"collected"`
}

// CommandLine returns words as one line for a message.
func CommandLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = ctl.Quote(word)
	}
	return strings.Join(quoted, " ")
}

// Count returns n and a noun that agrees with it.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
