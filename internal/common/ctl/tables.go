package ctl

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"dsfs/internal/common/proc"
)

// The values of Lock.State.
const (
	StateOwn  = "OWN"
	StateWait = "WAIT"
)

// HiddenName is the rname of a dataset that the viewer may not know of.
const HiddenName = "(hidden)"

// A Lock is one row of locks.json: a hold on, or a wait for, one resource.
// The rows of a request for several resources share its token.
type Lock struct {
	Token string `json:"token"`
	Scope string `json:"scope"`
	QName string `json:"qname"`
	RName string `json:"rname"`
	// RNameEncoded is set, and exact, when the rname is not UTF-8.
	RNameEncoded Text      `json:"rname_encoded,omitempty"`
	Mode         string    `json:"mode"`
	State        string    `json:"state"`
	System       string    `json:"system"`
	Job          string    `json:"job"`
	PID          int       `json:"pid"`
	TID          int       `json:"tid"`
	UID          uint32    `json:"uid"`
	Command      string    `json:"command"`
	Since        time.Time `json:"since"`
	BlockedBy    []string  `json:"blocked_by"`
	// Append is set for a file that was opened with O_APPEND, on this system.
	Append bool `json:"append,omitempty"`
	// Declared is set if a job asked for the resource, so that no rule applies.
	Declared bool `json:"declared,omitempty"`
	// Atomic is set for a hold of an atomic job, on this system.
	Atomic bool `json:"atomic,omitempty"`
	// Provisional is set if the job has changed the dataset, and may yet undo that.
	Provisional bool `json:"provisional,omitempty"`
}

// IsDataset reports whether the row's resource is a dataset.
func (l Lock) IsDataset() bool { return l.QName == "SYSDSN" }

// Name returns the exact rname.
func (l Lock) Name() string { return cmp.Or(string(l.RNameEncoded), l.RName) }

// Touches reports whether the row is about the dataset called name, a
// directory above it, or something beneath it.
func (l Lock) Touches(name string) bool {
	own := l.Name()
	return l.IsDataset() && (own == name || own == "." || name == "." ||
		strings.HasPrefix(own, name+"/") || strings.HasPrefix(name, own+"/"))
}

// Resource names the row's resource for a message.
func (l Lock) Resource() string {
	if l.IsDataset() {
		return Quote(l.Name())
	}
	return fmt.Sprintf("%s %s (%s scope)", Quote(l.QName), Quote(l.Name()), l.Scope)
}

// Party names the row's owner for a message.
func (l Lock) Party() string {
	party := fmt.Sprintf("pid %d", l.PID)
	if l.Command != "" {
		party += " (" + Escape(l.Command) + ")"
	}
	if l.Job != "" {
		party = "job " + Quote(l.Job) + ", " + party
	}
	return party + " on " + Escape(l.System)
}

// A Contention is one entry of contention.json: a resource that has waiters.
type Contention struct {
	Scope string `json:"scope"`
	QName string `json:"qname"`
	RName string `json:"rname"`
	// Holders are the holds in the waiters' way, which may be on a
	// directory above the resource or a hard link to it.
	Holders []Lock   `json:"holders"`
	Waiters []Waiter `json:"waiters"`
	Cycles  []Cycle  `json:"cycles"`
}

// A Waiter is a waiting row, and what it waits for in the end.
type Waiter struct {
	Lock
	WaitedSeconds float64 `json:"waited_seconds"`
	// Chain is the tokens that lead from the waiter to RootBlocker.
	Chain []string `json:"chain"`
	// RootBlocker is the token of a hold whose owner waits for nothing. It
	// is empty if the chain runs into a cycle.
	RootBlocker string `json:"root_blocker"`
}

// A Cycle is a deadlock, certain or suspected, that still stands.
type Cycle struct {
	Tokens      []string `json:"tokens"`
	Certain     bool     `json:"certain"`
	Description string   `json:"description"`
	Remedy      string   `json:"remedy"`
}

// Locks reads the lock table.
func (m *Mount) Locks() ([]Lock, error) { return readTable[Lock](m, "locks.json") }

// Contention reads the table of contended resources.
func (m *Mount) Contention() ([]Contention, error) {
	return readTable[Contention](m, "contention.json")
}

func readTable[Row Lock | Contention | Rule](m *Mount, name string) ([]Row, error) {
	data, err := os.ReadFile(m.Control(name))
	if err != nil {
		return nil, Explain(err)
	}
	var rows []Row
	if err := json.Unmarshal(data, &rows); err != nil {
		return nil, fmt.Errorf("%s: %w", m.Control(name), err)
	}
	return rows, nil
}

// A Rule is one row of rules.json.
type Rule struct {
	Kind string `json:"kind"`
	Glob string `json:"glob"`
	// GlobEncoded is set, and exact, when the glob is not UTF-8.
	GlobEncoded Text `json:"glob_encoded,omitempty"`
	// Source is SourceStored or SourceFlag.
	Source string `json:"source"`
}

// The values of Rule.Source.
const (
	SourceStored = "stored"
	SourceFlag   = "flag"
)

// Pattern returns the exact glob.
func (r Rule) Pattern() string { return cmp.Or(string(r.GlobEncoded), r.Glob) }

// Rules reads the rules in force.
func (m *Mount) Rules() ([]Rule, error) { return readTable[Rule](m, "rules.json") }

// Explain adds the remedy to an error from a control file.
func Explain(err error) error {
	if errors.Is(err, syscall.EMFILE) {
		return fmt.Errorf("%w: this user's open files have used up its share of the daemon; close some, starting with those under %s", err, Dir)
	}
	return explainDead(err)
}

// Status reads the daemon's status, by key.
func (m *Mount) Status() (map[string]string, error) {
	data, err := os.ReadFile(m.Control("status"))
	if err != nil {
		return nil, Explain(err)
	}
	status := map[string]string{}
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": ")
		status[key] = value
	}
	return status, nil
}

// Daemon returns the process that serves the mount. It is the zero ID if that is
// not to be seen from here, as in a container, where its pid would name some
// other process.
func (m *Mount) Daemon() proc.ID {
	daemon, _ := m.Processes()
	return daemon
}

// Processes is Daemon, but also returns the keeper.
func (m *Mount) Processes() (daemon, keeper proc.ID) {
	status, _ := m.Status() // another user's mount does not say
	pid, _ := strconv.Atoi(status["pid"])
	st, err := proc.ReadStat(pid)
	if err != nil || st.Start == 0 || strconv.FormatUint(st.Start, 10) != status["pid_start"] {
		return daemon, keeper
	}
	pid, _ = strconv.Atoi(status["keeper_pid"])
	other, _ := proc.ReadStat(pid) // there may be none
	return st.ID, other.ID
}

// MaxCommand is the most that one write to the command file may hold, in bytes.
const MaxCommand = 4096

// Command writes one line to the command file. A refusal is a bare errno.
func (m *Mount) Command(line string) error {
	return explainDead(os.WriteFile(m.Control("command"), []byte(line+"\n"), 0))
}
