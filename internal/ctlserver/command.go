package ctlserver

import (
	"strings"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/vfile"
)

// maxCommand is the most that one write may hold, in bytes.
const maxCommand = 4096

// commandFile runs the commands in each write. The last needs no newline.
type commandFile struct {
	vfile.Snapshot
	Options
}

func (o Options) command(vfile.Caller) (vfile.File, error) { return commandFile{Options: o}, nil }

func (f commandFile) Write(call vfile.Call, p []byte) error {
	if len(p) > maxCommand {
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
	}
	return nil
}
