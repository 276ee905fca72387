package work_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
	"dsfs/e2e/internal/rig"
)

// bracket is a command that shows where each piece starts and ends.
var bracket = []string{"--", "sh", "-c", "printf '<'; cat; printf '>'"}

func (s *site) pieces(args ...string) string {
	s.t.Helper()
	return s.mapCommand(append(args, bracket...)...).OK()
}

func TestNoCSVRowIsCut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	rows := []string{"\xef\xbb\xbf\"na\r\nme\",note\r\n", "ann,\"two\r\nlines\"\r\n", "bob,\"say \"\"hi\"\"\n\"\r\n", "cy,5\" nail\r\n", "di,\"no\nnewline\""}
	s.Write("t.csv", strings.Join(rows, ""))
	assert.Equal(t, "<"+strings.Join(rows, "><")+">", s.pieces("--split", "1", "--csv", "t.csv"))
	assert.Equal(t, rows[0]+"<"+strings.Join(rows[1:], "><")+">", s.pieces("--split", "1", "--csv", "--header", "1", "t.csv"))
	assert.Equal(t, strings.Join(rows, ""), s.Sh(`dsfs map --split 1 --csv --header 1 --repeat-header t.csv -- cat`).OK())
}

func TestARepeatedHeaderAppearsOnceAndNoDataIsTakenForIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("t", "k,v\na,1\nb,2\nc,3\n")
	run := func(command string) rig.Result {
		return s.Sh("dsfs map --split 1 --header 1 --repeat-header t -- " + command)
	}
	assert.Equal(t, "v\n1\n2\n3\n", run("cut -d, -f2").OK())
	assert.Equal(t, "v=1\nv=2\nv=3\n", run(`awk -F, 'NR == 1 { key = $2; next } { print key "=" $2 }'`).OK())
	assert.Equal(t, "k,v\nc,3\n", run(`grep '[kc]'`).OK())
	run(`sed '1d; s/.*/same/'`).Exits(1, "may be a header or data", "--out-header 0")
	assert.Equal(t, "same\nsame\nsame\n", s.Sh(`dsfs map --split 1 --header 1 --repeat-header --out-header 0 t -- sed '1d; s/.*/same/'`).OK())
	assert.Equal(t, "<k,v\na,1\n><b,2\nc,3\n>", s.pieces("--split", "1", "--lines-per-record", "2", "t"))
}

func TestPiecesOfAllInputsShareTheWorkers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("a", "a1\na2\na3\na4\n")
	s.Write("b", "b1\n")
	holder := s.Hold(rig.OLD, "a")
	run := s.Start("dsfs", "map", "-j", "3", "--split", "1", "b", "a", "--", "sh", "-c", `read name; mkdir lane{%} && gate $name && echo $name && rmdir lane$DSFS_WORKER`)
	s.awaitStarted("b1")
	holder.Release()
	s.awaitStarted("a1", "a2")
	assert.Equal(t, 3, s.onlyQueue().status().ActiveWorkers)
	assert.Len(t, s.started(), 3)
	s.open("b1")
	s.awaitStarted("a3")
	s.open("a1")
	run.AwaitOutput("a1") // printed before its input is done
	s.open("all")
	assert.Equal(t, "b1\na1\na2\na3\na4\n", run.Wait().OK())
}

func TestAFailingPieceStopsTheOthersAndPublishesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "slow\nbad\nlater\n")
	s.mapCommand("-j", "2", "--split", "1", "--retries", "1", "--in-place", "f", "--", "sh", "-c",
		`read name; [ $name = bad ] || exec setsid -w gate $name; until [ -s "$GATES/started" ]; do sleep 0.01; done; echo why >&2; exit 5`).
		Exits(1, "why\n", "item 1 (f) failed 2 times: piece 2, at offset 5: exit status 5")
	assert.False(t, rig.Alive(s.pid("slow")))
	assert.Equal(t, "slow\nbad\nlater\n", s.Read("f"))

	s.mapWithTimeout("--split", "1", "--retries", "1", "--in-place", "f", "--", "sh", "-c",
		`tr a-z A-Z; if [ {#} = 2 ] && mkdir tried; then sleep 600; fi`).OK()
	assert.Equal(t, "SLOW\nBAD\nLATER\n", s.Read("f"))
}

func TestRecordsAreSplitByTheDatasetsAttributes(t *testing.T) {
	t.Parallel()
	variable := func(counted int, data ...string) (records []string) {
		for _, d := range data {
			records = append(records, string(binary.BigEndian.AppendUint32(nil, uint32(len(d)+counted)<<16))+d)
		}
		return records
	}
	for name, c := range map[string]struct {
		format  record.Format
		records []string
		damage  string
	}{
		"fixed":    {record.Format{RecFM: record.FB, LRecL: 4}, []string{"HEAD", "a\nb\n", "\x00\x00\x00\x00", "last"}, "abc"},
		"zos":      {record.Format{RecFM: record.VB}, variable(4, "HEAD", "a\nb", "", "last"), "\x00\x08\x01\x01data"},
		"gnucobol": {record.Format{RecFM: record.V, RDW: record.GnuCOBOL}, variable(0, "HEAD", "a\nb", "\n", "last"), "\x00\x09\x00\x00short"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			whole := strings.Join(c.records, "")
			s.Write("f", whole)
			require.NoError(t, record.Label(s.Path("f"), c.format))
			assert.Equal(t, "<"+strings.Join(c.records, "><")+">", s.pieces("--split", "1", "f"))
			s.mapCommand("--split", "1", "--csv", "f", "--", "cat").Exits(1, "leave out --csv")

			s.Sh(`dsfs map --split 1 --header 1 --repeat-header --in-place f -- tr lH Lh`).OK()
			assert.Equal(t, strings.NewReplacer("l", "L", "H", "h").Replace(whole), s.Read("f"))
			kept, err := record.FormatOf(s.Path("f"))
			require.NoError(t, err)
			assert.Equal(t, c.format, kept)

			s.Write("f", whole+c.damage)
			s.mapCommand("--split", "1", "--out", "out", "f", "--", "cat").Exits(1, fmt.Sprintf("offset %d:", len(whole)))
			assert.Equal(t, []string{"f"}, s.stored())
		})
	}
}

func TestPiecesThatRunTogetherHaveTheirOwnDirectories(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", "a\nb\n")
	run := s.Start("dsfs", "map", "-j", "2", "--split", "1", "f", "--",
		"sh", "-c", `cd "$DSFS_WORKER_DIR" && cat >scratch && gate $0 && cat scratch`, "{#}")
	s.awaitStarted("1", "2")
	s.open("all")
	assert.Equal(t, "a\nb\n", run.Wait().OK())
	s.awaitNoTemporaries()
}

func TestACommandThatReadsItsInputByNameIsNotSplit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const text = "1\n2\n3\n4\n5\n6\n"
	s.Write("n", text)
	s.Write("script", `sed s/^/X/ "$DSFS_INPUT"`)
	for _, args := range []string{
		"--in-place n -- sed s/^/X/ {}", "--out out n -- sed s/^/X/ {}", "n -- sed s/^/X/ {/}", "n -- sed s/^/X/ ./n",
		`n -- sh -c 'cat "$DSFS_INPUT"'`, "n -- sh -c 'cat <n'", "--out out n -- sh script", "--in-place n -- sh script",
		"--header 1 --repeat-header --retries 2 --in-place n -- cat {}",
	} {
		r := s.Sh("dsfs map --split 4 "+args).Exits(1, "failed: piece", "did not read its piece")
		assert.Empty(t, r.Stdout, args)
		assert.Equal(t, text, s.Read("n"), args)
		assert.NoFileExists(t, s.Path("out"), args)
	}
	assert.Empty(t, s.partials())
	s.Sh(`seq 200000 >big; dsfs map --split 1M --in-place big -- cat {}`).Exits(1, "did not read its piece")

	assert.Equal(t, "n:1\nn:3\nn:5\n", s.Sh(`dsfs map --split 4 n -- sh -c 'read line; echo $0:$line' {}`).OK())
	s.Sh(`: >empty; dsfs map --split 4 --in-place empty -- cat {}`).OK()
	s.Sh(`dsfs map --split 4 --in-place n -- sed s/^/X/; dsfs map --in-place n -- sed s/X// {}`).OK()
	assert.Equal(t, text, s.Read("n"))

	s.Sh(`dsfs map --split 4 --in-place n -- sh -c '[ $0 = 2 ] || cat' {#}`).OK()
	assert.Equal(t, "1\n2\n5\n6\n", s.Read("n"))
	s.Sh(`dsfs undo n`).OK()
	assert.Equal(t, text, s.Read("n"))
	s.Sh(`dsfs map -j 1 --split 4 --out out n -- cp {} out`).Exits(1, "the command changed out itself")
}
