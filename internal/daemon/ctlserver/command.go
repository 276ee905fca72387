package ctlserver

import (
	"errors"
	"net/url"
	"strings"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

// commandFile runs the commands in each write. The last needs no newline.
type commandFile struct {
	vfile.Snapshot
	Options
	slot *handover.Slot
	// left is how far the last daemon had got with a write.
	left commandRecord
}

// A command is told whether the last daemon may have run it already.
type command func(again bool) error

func (o Options) command(call vfile.Call) (vfile.File, error) {
	f := commandFile{Options: o, slot: vfile.SlotOf(call)}
	_ = f.slot.Load(&f.left) // there is none unless something was written
	return f, nil
}

func (f commandFile) Write(call vfile.Call, p []byte) error {
	if len(p) > ctl.MaxCommand {
		return syscall.EMSGSIZE
	}
	var commands []command
	for line := range strings.Lines(strings.TrimPrefix(string(p), "\ufeff")) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		command := f.parse(call, words)
		if command == nil {
			return syscall.EINVAL
		}
		commands = append(commands, command)
	}
	var left commandRecord
	if vfile.Redone(call) && f.left.Text == string(p) {
		left = f.left
	}
	for i := left.Done; i < len(commands); i++ {
		f.slot.Save(commandRecord{string(p), i, true})
		if err := commands[i](left.Running && i == left.Done); err != nil {
			f.slot.Save(commandRecord{string(p), i, false})
			return err
		}
	}
	vfile.Commit(call, nil, f.slot.Put(commandRecord{}))
	return nil
}

// ignoreGone is for a command that is run again, and may find its own work done.
func ignoreGone(err error) error {
	if errors.Is(err, syscall.ENOENT) {
		return nil
	}
	return err
}

var modes = map[string]enq.Mode{"shr": enq.Shared, "old": enq.Exclusive}

func (f commandFile) parse(call vfile.Call, words []string) command {
	switch verb := strings.ToLower(words[0]); {
	case verb == "cancel" && len(words) == 2:
		return func(again bool) error {
			err := f.Locks.Cancel(call.Caller(), enq.Token(words[1]))
			if again {
				return ignoreGone(err)
			}
			return err
		}
	case verb == "change" && len(words) == 3:
		mode, ok := modes[strings.ToLower(words[2])]
		if !ok {
			return nil
		}
		mayWrite := func(name string) error { return f.Jobs.MayHold(call.Caller().User(), name, enq.Exclusive) }
		return func(bool) error { return f.Locks.Change(call, enq.Token(words[1]), mode, mayWrite) }
	case verb == "rule" && len(words) > 3:
		return f.parseRule(call, words[1], words[2], words[3:])
	case verb == "set" && len(words) > 1:
		return f.parseSet(call, words[1:])
	}
	return nil
}

func (f commandFile) parseRule(call vfile.Call, action, kind string, globs []string) command {
	edit := map[string]func(...rules.Rule) error{"add": f.Rules.Add, "remove": f.Rules.Remove}[action]
	if edit == nil {
		return nil
	}
	var all []rules.Rule
	for _, encoded := range globs {
		glob, _ := url.PathUnescape(encoded) // or else it is empty, and so not valid
		r, err := rules.Parse(kind, glob)
		if err != nil {
			return nil
		}
		all = append(all, r)
	}
	return func(again bool) error {
		if !call.Caller().May(owner) {
			return syscall.EPERM
		}
		return patiently(call, func() error {
			err := edit(all...)
			if !again || !errors.Is(err, syscall.ENOENT) {
				return err
			}
			// The stored rules may have gone, and those of the command line not yet.
			for _, r := range all {
				if err := ignoreGone(edit(r)); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

// patiently runs work on its own goroutine, so that stuck storage leaves the caller killable.
func patiently(call vfile.Call, work func() error) error {
	var err error
	done := make(chan struct{})
	go func() {
		err = work()
		close(done)
	}()
	if interrupted := call.Wait(done); interrupted != nil {
		return interrupted
	}
	return err
}

func (f commandFile) parseSet(call vfile.Call, assignments []string) command {
	var settings, bounds []string
	for _, assignment := range assignments {
		if rules.IsBound(assignment) {
			bounds = append(bounds, assignment)
		} else {
			settings = append(settings, assignment)
		}
	}
	_, badSetting := rules.Settings{}.With(settings)
	_, badBound := rules.Bounds{}.With(bounds)
	if badSetting != nil || badBound != nil {
		return nil
	}
	return func(bool) error {
		if !call.Caller().May(owner) {
			return syscall.EPERM
		}
		if len(bounds) > 0 {
			err := patiently(call, func() error { return f.Versions.SetBounds(bounds) })
			if err != nil || len(settings) == 0 {
				return err
			}
		}
		return f.Rules.Set(settings)
	}
}
