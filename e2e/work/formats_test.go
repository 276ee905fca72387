package work_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
)

func (s *site) format(name string) string {
	s.t.Helper()
	f, err := record.FormatOf(s.Path(name))
	require.NoError(s.t, err)
	return f.Flags()
}

func TestAnOutputThatDoesNotFitItsFormatIsNotPublished(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`printf aaaabbbb >f; dsfs alloc f --recfm fb --lrecl 4; dsfs alloc v --recfm vb; dsfs alloc g --gdg --limit 2 --recfm fb --lrecl 4`).OK()
	for _, flags := range []string{"--in-place", "--in-place --split 4", "--out v", "--out 'g(+1)'", "--out new --out-format f,4", "--reduce cat --out v"} {
		r := s.Sh("dsfs map "+flags+" f -- sh -c 'cat; echo'").Exits(1, "does not fit the format", "offset ")
		assert.NotContains(t, r.Stderr, "--resume")
	}
	assert.Equal(t, "aaaabbbb", s.Read("f"))
	assert.Equal(t, []string{"f", "v"}, s.stored())

	s.Sh(`dsfs map --out new --out-format fb,2,037 f -- cat; dsfs map --out plain f -- sh -c 'cat; echo'`).OK()
	assert.Equal(t, "--recfm fb --lrecl 2 --codepage 037", s.format("new"))
	s.Sh(`dsfs map --out new --out-format fb,8 f -- cat`).Exits(1, "another format", "dsfs alloc")
	s.Sh(`dsfs alloc f --recfm text; dsfs map --in-place f -- sh -c 'cat; echo'`).OK()
	s.Sh(`dsfs map --out x --out-format fb f -- cat`).Exits(2, "lrecl")
}

func TestGenerationsAreInputsAndOutputs(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Sh(`dsfs alloc g --gdg --limit 2 --recfm f --lrecl 2
		for n in 1 2 3; do echo $n >in; dsfs map --out 'g(+1)' in -- cat; done`).OK()
	s.Sh(`dsfs map --out 'g(+1)' in -- false`).Exits(1)
	s.Sh(`dsfs map --resume --out 'g(+1)' in -- cat`).OK()
	assert.Equal(t, []string{"g/G0002V00", "g/G0003V00", "in"}, s.stored())
	assert.Equal(t, "--recfm f --lrecl 2", s.format("g/G0003V00"))
	assert.Equal(t, "g/G0003V00:3\ng/G0002V00:2\n", s.Sh(`dsfs map 'g(0)' 'g(-1)' -- grep -H . {}`).OK())
	assert.Equal(t, "7\n", s.Sh(`dsfs map --in-place 'g(0)' -- tr 3 7; cat g/G0003V00`).OK())
	assert.Equal(t, "2\n7\n", s.Sh(`dsfs map --reduce sort --out 'g(+1)' 'g(0)' 'g(-1)' -- cat; cat g/G0004V00`).OK())

	s.Sh(`dsfs map 'g(-2)' -- cat`).Exits(1, "does not exist")
	s.Sh(`dsfs map --out 'none(+1)' in -- cat`).Exits(1, "not a generation data group")
	s.Sh(`dsfs map --out 'g(+{#})' in 'g(0)' -- cat`).Exits(2, "both add a generation")
	assert.Equal(t, "3\n", s.Sh(`dsfs map --out 'copy(1)' in -- cat; dsfs map 'copy(1)' -- cat`).OK())
}

func TestMapsThatUpdateOneGroupLoseNoUpdate(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "--reduce cat"} {
		s := newSite(t)
		s.Sh(`dsfs alloc g --gdg --limit 9; echo 0 | dsfs map --out 'g(+1)' - -- cat`).OK()
		update := `dsfs map ` + flags + ` --out 'g(+1)' 'g(0)' -- sh -c 'gate update; echo $(($(cat) + 1))'`
		first := s.StartSh(update)
		s.awaitStarted("update")
		second := s.StartSh(update)
		s.AwaitWaiters("g/(+1)", 1)
		s.open("all")
		first.Wait().OK()
		second.Wait().OK()
		assert.Equal(t, "0\n1\n2\n", s.Sh(`cat g/*`).OK())
	}
}
