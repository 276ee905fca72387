// Package share keeps the records by which the runners of 'dsfs map --share'
// divide its items.
//
// A runner claims an item with an enqueue, and reads its record under that claim.
// It writes the record before it lets go. A record of success is written before
// the output is published, and describes that output, as an entry of the journal
// does. So if the runner dies between the two, the record matches nothing and the
// item is run again.
package share

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strconv"
	"strings"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/journal"
	"dsfs/internal/common/wire"
)

// A Share is one user's share of that name.
type Share struct {
	Name  string
	State *wire.StateClient
	// Token is that of the item's claim, without which no record can be written.
	Token string
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// clip makes text fit in a record.
func clip(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), wire.MaxStateValue*3/4)], "")
}

// Join makes the share, or checks that it has the same definition.
func (s Share) Join(definition string) error {
	own := digest(definition)
	stored, err := s.State.Ask(wire.StateRequest{Op: wire.JoinShare, Share: s.Name, Value: own + " " + clip(definition)})
	if err != nil {
		return fmt.Errorf("share %s: %w", s.Name, err)
	}
	if theirs, text, _ := strings.Cut(stored, " "); theirs != own {
		return fmt.Errorf("share %s was begun with a different command or output: %s; "+
			"run that, choose another name, or start afresh after 'dsfs work forget --share %[1]s'", s.Name, ctl.Escape(text))
	}
	return nil
}

// Claim returns a wire.Item's Claim. input and output are names that mean the
// same on every host.
func (s Share) Claim(input, output string) string {
	return fmt.Sprintf("%d/%s/%s", os.Getuid(), s.Name, digest(input+"\x00"+output))
}

func (s Share) request(op wire.StateOp, item wire.Item) wire.StateRequest {
	return wire.StateRequest{Op: op, Share: s.Name, Claim: s.Token, Key: item.Claim[strings.LastIndexByte(item.Claim, '/')+1:]}
}

// version stands for an item's files. Not every host sees the same ctime.
func version(in, out journal.Stamp) string {
	return digest(fmt.Sprint(in.Size, in.Modified, out.Size, out.Modified))
}

// Succeeded records an item whose output is about to be published.
func (s Share) Succeeded(t *wire.Transform, item wire.Item, in, out journal.Stamp) error {
	request := s.request(wire.PutRecord, item)
	if t.InPlace {
		// To run any other item again after a power cut is harmless.
		in, request.Durable = out, true
	}
	request.Value = version(in, out)
	_, err := s.State.Ask(request)
	return err
}

// Failed records an item that has failed.
func (s Share) Failed(recipe *wire.Recipe, item wire.Item, ending wire.Ending) error {
	in, _ := journal.StampAt(recipe.Path(item.Input))
	host, _ := os.Hostname() // it only helps to find the runner's log
	request := s.request(wire.PutRecord, item)
	request.Value = fmt.Sprintf("%s %s %d %s", version(in, journal.Stamp{}), rand.Text()[:8], ending.Exit,
		clip(fmt.Sprintf("%s (under another runner, on %s)", ending.Error, host)))
	_, err := s.State.Ask(request)
	return err
}

// A record is as it is stored: a version, and for a failure also a random word
// that tells it from later ones, the exit status and the error.
type record string

func (s Share) read(item wire.Item) (record, error) {
	value, err := s.State.Ask(s.request(wire.GetRecord, item))
	return record(value), err
}

func (r record) parse() (version string, ending wire.Ending) {
	fields := strings.SplitN(string(r), " ", 4)
	if len(fields) == 4 {
		ending.Exit, _ = strconv.Atoi(fields[2])
		ending.Error = fields[3]
	}
	return fields[0], ending
}

// A Filter is the queue.Filter that passes over what any runner has done.
type Filter struct {
	Share
	// forgiven are failures that are to be tried again.
	forgiven map[record]bool
}

// ForgiveFailures makes the filter disregard the failures recorded so far.
func (f *Filter) ForgiveFailures(items []wire.Item) error {
	f.forgiven = map[record]bool{}
	for _, item := range items {
		r, err := f.read(item)
		if err != nil {
			return err
		}
		if _, ending := r.parse(); ending.Error != "" {
			f.forgiven[r] = true
		}
	}
	return nil
}

// Ended implements queue.Filter.
func (f *Filter) Ended(recipe *wire.Recipe, item wire.Item, _ bool) (wire.Ending, bool) {
	r, err := f.read(item)
	if err != nil {
		return wire.Ending{Exit: wire.ExitFailed, Error: "cannot tell whether another runner has done it: " + err.Error()}, true
	}
	if r == "" || f.forgiven[r] {
		return wire.Ending{}, false
	}
	recorded, ending := r.parse()
	var out journal.Stamp
	in, _ := journal.StampAt(recipe.Path(item.Input))
	if ending.Error == "" && item.Output != "" {
		out, _ = journal.StampAt(f.State.Mount.Path(string(item.Output)))
	}
	return ending, recorded == version(in, out)
}
