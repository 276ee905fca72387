package locks_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestOpenAfterALinkHoldsTheNameThatItGave(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	p := m.Start(python(`open("f", "w").close()
os.link("f", "g")
f = open("f")
print("held")
input()`)...)
	p.AwaitOutput("held")
	rows := m.Locks()
	if assert.Len(t, rows, 1) {
		assert.Equal(t, "f", rows[0].RName)
	}
}

// As when a release is switched under those who read it.
func TestSymlinkThatIsReplacedAlwaysLeadsSomewhere(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("release/f", "")
	m.Sh(`ln -s release current`).OK()
	switcher := m.Start(python(`while True:
    os.symlink("release", "next")
    os.rename("next", "current")`)...)
	rig.Together(t, 3, func(int) error {
		for range 1000 {
			if _, err := os.Stat(m.Path("current/f")); err != nil {
				return err
			}
		}
		return nil
	})
	switcher.Kill()
}

func TestChmodOfAFileThatIsReplacedAlwaysFindsOne(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("f", "")
	replacer := m.Start(python(`while True:
    open("next", "w").close()
    os.rename("next", "f")`)...)
	rig.Together(t, 2, func(int) error {
		for range 600 {
			if err := os.Chmod(m.Path("f"), 0o644); err != nil {
				return err
			}
		}
		return nil
	})
	replacer.Kill()
}
