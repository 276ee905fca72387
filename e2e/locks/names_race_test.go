package locks_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestOpenAfterALinkHoldsTheNameThatItGave(t *testing.T) {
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
