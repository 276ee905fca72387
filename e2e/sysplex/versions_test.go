package sysplex_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/internal/daemon/sysplex/etcdtest"
)

func TestOneHostUndoesAnothersChange(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	a.Sh(`dsfs rule add versions '*'; dsfs set --keep-time 30d; echo one >f; echo two >f; echo kept >g; rm g`).OK()
	assert.Equal(t, "one\n", b.Sh(`cat .ctl/versions/f/*; dsfs undo f g >&2`).OK())
	assert.Equal(t, "one\nkept\ntwo\n", a.Sh(`cat f g; dsfs undo f >&2; cat f`).OK())
	b.awaitStatus("keep_time", "30d")
}
