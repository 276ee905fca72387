package work_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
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

func TestSplitThroughCatReproducesAnyInput(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	random := rand.New(rand.NewPCG(1, 2))
	some := func(most int, parts ...string) string {
		var b strings.Builder
		for range random.IntN(most + 1) {
			b.WriteString(parts[random.IntN(len(parts))])
		}
		return b.String()
	}
	for round := range 60 {
		args := []string{"-j", strconv.Itoa(1 + random.IntN(4))}
		var input string
		if round%2 == 0 {
			input = some(80, "\n", "\r\n", "\r", "\x00", "\xff", `"`, "text", strings.Repeat("long", 20_000))
		} else {
			input = some(1, "\xef\xbb\xbf") + some(40, "a,", "\n", "b\r\n", "\"x\ny\",", "\"\"\"\r\n\"\n", ",") + some(1, "end")
			args = append(args, "--csv")
		}
		args = append(args, "--split", strconv.Itoa(1+random.IntN(1+len(input)/2)), "--header", strconv.Itoa(random.IntN(3)))
		if args[len(args)-1] != "0" && random.IntN(2) == 0 {
			args = append(args, "--repeat-header")
		}
		s.Write("in", input)
		toFile := random.IntN(2) == 0
		if toFile {
			args = append(args, "--out", "out")
		}
		output := s.mapCommand(append(args, "in", "--", "cat")...).OK()
		if toFile {
			output = s.Read("out")
		}
		require.Zero(t, strings.Compare(input, output), "round %d: %v of %.200q", round, args, input)
	}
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

func TestAnUnterminatedQuoteIsReportedWithItsPosition(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("t.csv", "a,b\n1,2\n3,\"oops\n4,5\n")
	s.mapCommand("--split", "1", "--csv", "--out", "out", "t.csv", "--", "cat").Exits(1, "(t.csv)", "line 3, offset 10", "not closed")
	assert.Equal(t, []string{"t.csv"}, s.stored())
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
	run(`sh -c '[ {#} = 3 ] && echo other; cat'`).Exits(1, "piece 3", "does not start with the header")
}

func TestEmptyInputsStillRunTheCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("empty", "")
	s.Write("bare", "header\n")
	assert.Equal(t, "<>header\n<>", s.pieces("--split", "1k", "--header", "1", "empty", "bare"))
	s.Write("mac", "header\rrow\r")
	s.mapCommand("--split", "1k", "--csv", "--header", "1", "mac", "--", "cat").Exits(1, "carriage returns")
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

	s.mapCommand("--split", "1", "--timeout", "0.5", "--retries", "1", "--in-place", "f", "--", "sh", "-c",
		`tr a-z A-Z; if [ {#} = 2 ] && mkdir tried; then sleep 600; fi`).OK()
	assert.Equal(t, "SLOW\nBAD\nLATER\n", s.Read("f"))
}

func TestACommandNeedNotReadItsPiece(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Write("f", strings.Repeat("1234567\n", 1<<18))
	assert.Equal(t, "11", s.mapCommand("--split", "1M", "f", "--", "head", "-c", "1").OK())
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
