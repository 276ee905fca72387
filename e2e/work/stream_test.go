package work_test

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestStandardInputIsAnInput(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("-", "the file\n")
	assert.Equal(t, "the file\npiped\n", s.Sh(`echo piped | dsfs map ./- - -- cat`).OK())
	assert.Equal(t, "the file\n", s.Sh(`echo - | dsfs map --from - -- cat`).OK())
	s.Sh(`seq 300000 | dsfs map --split 100k --out n.gz - -- gzip; zcat n.gz | cmp - <(seq 300000)`).OK()
	assert.Equal(t, "<>", s.Sh(`dsfs map --split 1 - "$@" </dev/null`, bracket...).OK())

	for flags, want := range map[string]string{
		"- -": "only once", "--from - -": "only once", "--in-place -": "not both", "--resume -": "not both", "--retries 1 -": "needs --split",
	} {
		s.Sh("dsfs map "+flags+" -- cat").Exits(2, want)
	}
	r := s.Sh(`seq 9 | dsfs map --split 1 --out no - -- sh -c '[ {#} != 5 ]'`).Exits(1, "piece 5, at offset 8")
	assert.NotContains(t, r.Stderr, "--resume")
	assert.Equal(t, []string{"-", "n.gz"}, s.stored())
}

func TestAStreamTakesBoundedSpaceThoughItsReaderIsSlow(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	run := s.Env("TMPDIR=" + rig.Tmpfs(t, "100m")).StartSh(`head -c 200M /dev/zero | dsfs map -j 2 --split 2M --in-format f,1024 - -- cat | { gate reader; wc -c; }`)
	q := s.onlyQueue()
	idle := 0
	q.await("the map to stall", func(st status) bool {
		idle++
		if st.ActiveWorkers > 0 {
			idle = 0
		}
		return idle > 20
	})
	s.open("all")
	assert.Equal(t, fmt.Sprintln(200<<20), run.Wait().OK())
}

func TestAStreamIsProcessedAsItComesAndCanBeInterrupted(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	run := s.Start("dsfs", "map", "--split", "1", "-", "--", "tr", "a-z", "A-Z")
	_, err := fmt.Fprint(run.Stdin, "one\ntwo\n")
	require.NoError(t, err)
	run.AwaitOutput("ONE\n")
	run.Signal(syscall.SIGINT)
	assert.NotContains(t, run.Wait().Exits(130, "interrupted").Stderr, "--resume")
}
