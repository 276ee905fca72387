package wire

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
)

// A Verb is what a Hello asks of the registry.
type Verb string

const (
	// Register creates a queue. The connection then carries Signals, and the
	// queue lasts as long as it does.
	Register Verb = "register"
	// Steer connects the queue's user, or root, to its runner.
	Steer Verb = "steer"
	// Use is Steer for the queue's user alone. Adding items hands the runner
	// an environment, and collecting them runs its callbacks.
	Use Verb = "use"
	// Accept is the runner's end of the connection that a Signal announced.
	Accept Verb = "accept"
	// Cap sets a category's limit if Max is given, and describes it.
	Cap Verb = "cap"
)

// A Hello is the first message on every connection.
type Hello struct {
	Verb  Verb   `json:"verb"`
	Queue string `json:"queue,omitempty"`
	// Prefix starts the name that the registry makes up if Queue is empty.
	Prefix   string `json:"prefix,omitempty"`
	Category string `json:"category,omitempty"`
	PID      int    `json:"pid,omitempty"`
	// Command is what the history shows of a new queue.
	Command string `json:"command,omitempty"`
	Call    uint64 `json:"call,omitempty"`
	Max     *int   `json:"max,omitempty"`
}

// A Welcome answers a Hello.
type Welcome struct {
	Error    *fault.Error `json:"error,omitempty"`
	Queue    string       `json:"queue,omitempty"`
	Category *Category    `json:"category,omitempty"`
}

// A Category is a limit that some of one user's queues share.
type Category struct {
	Name string `json:"name"`
	// MaxWorkers is 0 for no limit.
	MaxWorkers    int      `json:"max_workers"`
	ActiveWorkers int      `json:"active_workers"`
	Queues        []string `json:"queues"`
}

// A Signal passes between the registry and a runner. One field is set.
type Signal struct {
	// Call tells the runner of a client to Accept.
	Call uint64 `json:"call,omitempty"`
	// Acquire asks for a permit to run one more worker in the queue's category.
	// Granted gives it, and Release hands it back.
	Acquire bool `json:"acquire,omitempty"`
	Granted bool `json:"granted,omitempty"`
	Release bool `json:"release,omitempty"`
	// Leave removes the queue, and is what later clients are told.
	Leave string `json:"leave,omitempty"`
	// Summary comes with Leave. It and Failure are for the history.
	Summary *Summary `json:"summary,omitempty"`
	Failure *Failure `json:"failure,omitempty"`
}

// A Summary is how a queue ended.
type Summary struct {
	Items  int `json:"items"`
	Failed int `json:"failed"`
	// Exit is 0 if all went well. If not, Problem may say why.
	Exit    int    `json:"exit"`
	Problem string `json:"problem,omitempty"`
}

// A Failure is an item that has failed.
type Failure struct {
	Item    int           `json:"item"`
	Input   string        `json:"input,omitempty"`
	Command string        `json:"command"`
	SHR     []ctl.Text    `json:"shr,omitempty"`
	OLD     []ctl.Text    `json:"old,omitempty"`
	Ran     time.Duration `json:"ran"`
	Ending
}

// MaxSignal is the size limit of a Hello or a Signal.
const MaxSignal = 256 << 10

// Clip shortens text for a Hello or a Signal.
func Clip(text string) string {
	const longest = 1000
	if len(text) <= longest {
		return text
	}
	return strings.ToValidUTF8(text[:longest], "") + "..."
}

// ItemName returns the name of an item in the lock table and the history.
func ItemName(queue string, item int) string { return queue + "/" + strconv.Itoa(item) }

// CheckName reports why a queue or a category cannot have this name.
func CheckName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	if name == "" || len(name) > 64 || name[0] == '.' || name[0] == '-' || strings.Trim(name, allowed) != "" {
		return fmt.Errorf("%s is not a valid name; use up to 64 letters, digits, '_', '.' and '-', and start with neither of the last two",
			ctl.Quote(name))
	}
	return nil
}
