package ctlserver

import (
	"net/url"
	"strings"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/vfile"
)

// commandFile runs the commands in each write. The last needs no newline.
type commandFile struct {
	vfile.Snapshot
	Options
}

func (o Options) command(vfile.Caller) (vfile.File, error) { return commandFile{Options: o}, nil }

func (f commandFile) Write(call vfile.Call, p []byte) error {
	if len(p) > ctl.MaxCommand {
		return syscall.EMSGSIZE
	}
	var commands []func() error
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
	for _, command := range commands {
		if err := command(); err != nil {
			return err
		}
	}
	return nil
}

var modes = map[string]enq.Mode{"shr": enq.Shared, "old": enq.Exclusive}

func (f commandFile) parse(call vfile.Call, words []string) func() error {
	switch verb := strings.ToLower(words[0]); {
	case verb == "cancel" && len(words) == 2:
		return func() error { return f.Locks.Cancel(call.Caller(), enq.Token(words[1])) }
	case verb == "change" && len(words) == 3:
		mode, ok := modes[strings.ToLower(words[2])]
		if !ok {
			return nil
		}
		mayWrite := func(name string) error { return f.Jobs.MayHold(call.Caller().User(), name, enq.Exclusive) }
		return func() error { return f.Locks.Change(call, enq.Token(words[1]), mode, mayWrite) }
	case verb == "rule" && len(words) > 3:
		return f.parseRule(call, words[1], words[2], words[3:])
	case verb == "set" && len(words) > 1:
		return f.parseSet(call, words[1:])
	}
	return nil
}

func (f commandFile) parseRule(call vfile.Call, action, kind string, globs []string) func() error {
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
	return func() error {
		if !call.Caller().May(owner) {
			return syscall.EPERM
		}
		return patiently(call, func() error { return edit(all...) })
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

func (f commandFile) parseSet(call vfile.Call, assignments []string) func() error {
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
	return func() error {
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
