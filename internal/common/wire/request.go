package wire

import (
	"os"
	"strings"
	"time"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/fault"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/template"
)

// An Op is what a Request asks of a runner.
type Op string

// A connection serves one Op. Add may be repeated. The three that collect are
// answered by Reports, each of which the client must Ack, and then an Outcome.
const (
	Add     Op = "add"
	WaitOne Op = "wait-one"
	Wait    Op = "wait"
	Sync    Op = "sync"
	Ack     Op = "ack"
	Close   Op = "close"
	Pause   Op = "pause"
	Resume  Op = "resume"
	Clear   Op = "clear"
	Detach  Op = "detach"
	Attach  Op = "attach"
	Flush   Op = "flush"
	// Follow is Sync that leaves it to others to close the queue. Only a queue's
	// own process uses it.
	Follow Op = "follow"
	// Describe is answered by a bare Status, and List by the text of items.json.
	Describe Op = "describe"
	List     Op = "list"
)

// A Request goes from a client to a runner.
type Request struct {
	Op    Op     `json:"op"`
	Batch *Batch `json:"batch,omitempty"`
	// Limit is the timeout, the grace period or the token's life.
	Limit *time.Duration `json:"limit,omitempty"`
	// Whole asks to collect only finished items, each with all its output.
	Whole bool    `json:"whole,omitempty"`
	Token string  `json:"token,omitempty"`
	Owner proc.ID `json:"owner,omitzero"`
	Item  int     `json:"item,omitempty"`
}

// TokenSeparator follows the queue's name in a detach token.
const TokenSeparator = ":"

// TokenLife is how long a detach token lasts by default.
const TokenLife = 24 * time.Hour

// A Reply goes from a runner to a client.
type Reply struct {
	Error *fault.Error `json:"error,omitempty"`
	// Queue answers a new runner's Config.
	Queue   string   `json:"queue,omitempty"`
	Token   string   `json:"token,omitempty"`
	Report  *Report  `json:"report,omitempty"`
	Outcome *Outcome `json:"outcome,omitempty"`
}

// A Config is what a queue is created with.
type Config struct {
	Mount    ctl.Text `json:"mount"`
	Name     string   `json:"name,omitempty"`
	Category string   `json:"category,omitempty"`
	// Command is the command line that made the queue.
	Command string `json:"command,omitempty"`
	Workers int    `json:"workers"`
	// Owner is the process whose exit ends the queue, if there is one.
	Owner         proc.ID `json:"owner,omitzero"`
	DiscardOutput bool    `json:"discard_output,omitempty"`
	// The hooks run in Dir, with the runner's environment.
	Setup    ctl.Text `json:"setup,omitempty"`
	Teardown ctl.Text `json:"teardown,omitempty"`
	Cleanup  ctl.Text `json:"cleanup,omitempty"`
	Dir      ctl.Text `json:"dir,omitempty"`
	// Map says that the queue is a map's, and Ordered that its items are
	// collected in the order they were added.
	Map     bool `json:"map,omitempty"`
	Ordered bool `json:"ordered,omitempty"`
	// Halt drops the items that have not started when one fails.
	Halt bool `json:"halt,omitempty"`
	// Watch says that a map goes on adding items. Whatever drops them, a halt or
	// a clear, then also closes the queue.
	Watch bool `json:"watch,omitempty"`
	// Recheck has a map in the background read the journal again for each item, once
	// the item is held.
	Recheck bool `json:"recheck,omitempty"`
	// Foreground says that the runner's own process adds the items and collects
	// them, and that no client may.
	Foreground bool `json:"foreground,omitempty"`
}

// The limits of one queue.
const (
	MaxWorkers = 1024
	// MaxItems counts those that have yet to be collected.
	MaxItems = 1_000_000
)

// A Batch is items that run the same command.
type Batch struct {
	Recipe
	Items []Item `json:"items"`
}

// A Recipe is how to run an item.
type Recipe struct {
	Command []ctl.Text `json:"command"`
	// Template says that Command has placeholders for the item's Input.
	Template bool     `json:"template,omitempty"`
	Dir      ctl.Text `json:"dir"`
	// Env is KEY=value settings, joined by NULs.
	Env       ctl.Text      `json:"env"`
	Timeout   time.Duration `json:"timeout,omitempty"`
	Retries   int           `json:"retries,omitempty"`
	Then      ctl.Text      `json:"then,omitempty"`
	Transform *Transform    `json:"transform,omitempty"`
}

// Path returns the absolute form of a path in the recipe's directory.
func (r *Recipe) Path(path ctl.Text) string {
	if strings.HasPrefix(string(path), "/") {
		return string(path)
	}
	return string(r.Dir + "/" + path) // Join would fold "link/.."
}

// Args returns the command, with what is known of its placeholders filled in.
func (r *Recipe) Args(values template.Values) []string {
	if !r.Template {
		return Strings(r.Command)
	}
	return values.ExpandAll(Strings(r.Command))
}

// A Transform makes an item's Input the command's standard input.
type Transform struct {
	InPlace bool `json:"in_place,omitempty"`
	// Split is the size of a piece in bytes, or 0 to pass the input whole.
	Split        int64         `json:"split,omitempty"`
	CSV          bool          `json:"csv,omitempty"`
	Header       int64         `json:"header,omitempty"`
	RepeatHeader bool          `json:"repeat_header,omitempty"`
	CSVEscape    record.Escape `json:"csv_escape,omitempty"`
	// LinesPerRecord is 0 unless it is given. OutHeader is how many records of header
	// the command prints under RepeatHeader, if the user has said.
	LinesPerRecord int64  `json:"lines_per_record,omitempty"`
	OutHeader      *int64 `json:"out_header,omitempty"`
	// InFormat overrides the input's record format. OutFormat is a new output's.
	InFormat  *record.Format `json:"in_format,omitempty"`
	OutFormat *record.Format `json:"out_format,omitempty"`
	// Resume goes on from what is kept of a split input's output. NoResume keeps
	// nothing, and records nothing in the journal.
	Resume   bool `json:"resume,omitempty"`
	NoResume bool `json:"no_resume,omitempty"`
	// Code is the launch.Identity of the command, and Numbered says that the command
	// depends on its item's number. KeepDone skips an item though those have changed.
	Code     string `json:"code,omitempty"`
	Numbered bool   `json:"numbered,omitempty"`
	KeepDone bool   `json:"keep_done,omitempty"`
	// AllowEmpty lets a command that prints nothing empty a file in place.
	AllowEmpty bool `json:"allow_empty,omitempty"`
	// Share is the name of the share that the items belong to, if any.
	Share string `json:"share,omitempty"`
}

// Environ returns this process's environment, as a Recipe has it.
func Environ() ctl.Text { return ctl.Text(strings.Join(os.Environ(), "\x00")) }

// Texts returns words in the form that a message carries.
func Texts(words []string) []ctl.Text { return convert[ctl.Text](words) }

// Strings undoes Texts.
func Strings(words []ctl.Text) []string { return convert[string](words) }

func convert[To, From ~string](words []From) []To {
	converted := make([]To, len(words))
	for i, word := range words {
		converted[i] = To(word)
	}
	return converted
}
