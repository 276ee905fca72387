package worker

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
)

var errUnread = errors.New("the command did not read its piece, and by name each piece would get the whole input; " +
	"make it read standard input, or leave out --split")

// checkRead fails a piece whose command seems to have read the whole input in its place.
// sent is how much was written to stdin.
func (s *split) checkRead(p *piece, stdin *os.File, sent int64) error {
	left, err := unix.IoctlGetInt(int(stdin.Fd()), unix.TIOCINQ)
	if err != nil {
		return err
	}
	p.unread = p.Length > 0 && int64(left) == sent
	// A script may take the name from its environment, so no dataset is made of what it prints.
	if p.unread && s.stream == nil && (s.namesInput() || s.output != nil && p.stdout.size > 0) {
		return incurable{errUnread}
	}
	return nil
}

// namesInput reports whether the command line has the input's name, in any form.
func (r *run) namesInput() bool {
	command := wire.Strings(r.Recipe.Command)
	if slices.ContainsFunc([]string{"{}", "{.}", "{/}", "{/.}"}, func(name string) bool { return template.Uses(name, command...) }) {
		return true
	}
	line := strings.Join(command, " ")
	words := strings.FieldsFunc(line, func(c rune) bool { return strings.ContainsRune(" \t\n\"'<>|&;()=", c) })
	input := filepath.Clean(r.Recipe.Path(r.Item.Input))
	return strings.Contains(line, EnvInput) || slices.ContainsFunc(append(words, command...), func(word string) bool {
		return filepath.Clean(r.Recipe.Path(ctl.Text(word))) == input
	})
}

type countingWriter struct {
	to    io.Writer
	count int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	w.count += int64(n)
	return n, err
}
