package journal

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
)

// A Share is one user's share of that name. It has the records by which the runners
// of 'dsfs map --share' divide its items. A runner claims an item with an enqueue,
// reads its record under that claim, and writes the record before it lets go.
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

// shareEntry is Entry for a share. The claim names the input as every host knows it.
func (w Work) shareEntry(in, out stamp.Stamp) Entry {
	if w.Item.Outside {
		in.Token = w.outsideToken(in.Size) // each host may have its own copy, with its own ctime
	}
	return w.entryOf(w.Item.Claim, in, out)
}

// outsideToken returns a digest of the start of an input that is outside the mount. Every
// runner takes it for every item, so it cannot be of all of a large file.
func (w Work) outsideToken(size int64) uint64 {
	const most = 1 << 20
	file, err := os.OpenFile(w.Recipe.Path(w.Item.Input), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return 0
	}
	defer file.Close()
	sum := sumOf(file, min(size, most))
	return binary.BigEndian.Uint64(sum[:])
}

// Succeeded records work whose output has been printed, or is about to be published.
func (s Share) Succeeded(w Work, in, out stamp.Stamp) error {
	request := s.request(wire.PutRecord, w.Item)
	// To run any other item again after a power cut is harmless.
	request.Durable = w.Recipe.Transform.InPlace
	request.Value = fmt.Sprintf("%x", w.shareEntry(in, out))
	_, err := s.State.Ask(request)
	return err
}

// Failed records work that has failed.
func (s Share) Failed(w Work, ending wire.Ending) error {
	host, _ := os.Hostname() // it only helps to find the runner's log
	request, in := s.request(wire.PutRecord, w.Item), w.Input().Stamp
	request.Value = fmt.Sprintf("%x %s %d %s", w.failureEntry(in), rand.Text()[:8], ending.Exit,
		clip(fmt.Sprintf("%s (under another runner, on %s)", ending.Error, host)))
	_, err := s.State.Ask(request)
	return err
}

// failureEntry stands for work that has read in, and published nothing.
func (w Work) failureEntry(in stamp.Stamp) Entry {
	if w.Recipe.Transform.InPlace {
		return w.shareEntry(in, in)
	}
	return w.shareEntry(in, stamp.Stamp{})
}

// A shareRecord is as it is stored: an entry, and for a failure also a random word
// that tells it from later ones, the exit status and the error.
type shareRecord string

func (s Share) read(item wire.Item) (shareRecord, error) {
	value, err := s.State.Ask(s.request(wire.GetRecord, item))
	return shareRecord(value), err
}

func (r shareRecord) parse() (entry Entry, ending wire.Ending) {
	fields := strings.SplitN(string(r), " ", 4)
	_ = entry.UnmarshalText([]byte(fields[0])) // a damaged one matches nothing
	if len(fields) == 4 {
		ending.Exit, _ = strconv.Atoi(fields[2])
		ending.Error = fields[3]
	}
	return entry, ending
}

// A ShareFilter is the queue.Filter that passes over what any runner has done.
type ShareFilter struct {
	Share
	// forgiven are failures that are to be tried again. It is nil without --resume.
	forgiven map[shareRecord]bool
}

// Resume makes the filter disregard the failures recorded so far, and heed what was
// done in place outside the share.
func (f *ShareFilter) Resume(items []wire.Item) error {
	f.forgiven = map[shareRecord]bool{}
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
func (f *ShareFilter) Ended(recipe *wire.Recipe, item wire.Item, held bool) (wire.Ending, bool) {
	r, err := f.read(item)
	if err != nil {
		return refusal(fmt.Errorf("cannot tell whether another runner has done it: %w", err)), true
	}
	// Reading the mark may mean reading the file, which the whole queue must not wait for.
	readsMark := held && recipe.Transform.InPlace && (r != "" || f.forgiven != nil)
	if r == "" && !readsMark {
		return wire.Ending{}, false
	}
	w := Work{Mount: f.State.Mount, Recipe: recipe, Item: item}
	in, status := w.Input().Stamp, Undone
	recorded, failure := r.parse()
	if failure.Error == "" {
		status = w.sharedStatus(recorded, in)
	} else if !f.forgiven[r] && (recorded == w.failureEntry(in) || recorded == oldShareEntry(in, stamp.Stamp{})) {
		return failure, true
	}
	if status != Done && readsMark {
		status = max(status, w.markedStatus(in))
	}
	return w.Ended(status)
}

// sharedStatus returns what a share's record of success says of the work.
func (w Work) sharedStatus(recorded Entry, in stamp.Stamp) (s Status) {
	for _, out := range w.outputs(in) {
		s = max(s, w.shareEntry(in, out).compare(recorded), oldShareEntry(in, out).compare(recorded))
	}
	return s
}
