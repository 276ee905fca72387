package report

import (
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	// Use the alternate screen and hide the cursor. Turning off line wrap
	// clips double-width characters, which a count of runes cannot.
	enterView = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveView = "\x1b[?7h\x1b[?25h\x1b[?1049l"

	home       = "\x1b[H"
	clearLine  = "\x1b[K"
	clearBelow = "\x1b[J"

	keyInterrupt = 'C' - '@'
	keySuspend   = 'Z' - '@'
)

// A screen is the terminal on standard output, while the live view has it.
type screen struct {
	// saved is nil if standard input is not a terminal.
	saved *term.State
}

func (s *screen) enter() error {
	s.saved, _ = term.MakeRaw(unix.Stdin) // with no keyboard, a signal ends the view
	_, err := os.Stdout.WriteString(enterView)
	return err
}

// leave can fail only if the terminal has gone.
func (s *screen) leave() {
	_, _ = os.Stdout.WriteString(leaveView)
	if s.saved != nil {
		_ = term.Restore(unix.Stdin, s.saved)
	}
}

// suspend gives the terminal back to the shell until the job is resumed.
func (s *screen) suspend() error {
	s.leave()
	// A signal to this very thread takes effect before the call returns.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Tgkill(unix.Getpid(), unix.Gettid(), unix.SIGTSTP); err != nil {
		return err
	}
	return s.enter()
}

// keys delivers what is typed.
func (s *screen) keys() <-chan byte {
	keys := make(chan byte)
	if s.saved != nil {
		go func() {
			for key := make([]byte, 1); ; keys <- key[0] {
				if _, err := os.Stdin.Read(key); err != nil {
					return
				}
			}
		}()
	}
	return keys
}

func (s *screen) draw(f frame) error {
	width, height, err := term.GetSize(unix.Stdout)
	if err != nil || width == 0 || height == 0 {
		width, height = 80, 24 // a serial line has no size
	}
	lines := f.lines(width, height)
	// Clearing after a line would take the last character of a full one.
	text := home + clearLine + strings.Join(lines, "\r\n"+clearLine)
	if len(lines) < height {
		text += "\r\n" + clearBelow
	}
	_, err = os.Stdout.WriteString(text)
	return err
}
