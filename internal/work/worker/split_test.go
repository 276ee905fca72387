package worker

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
)

// bracket shows where each piece starts and ends.
const bracket = `printf '<'; cat; printf '>'`

// split runs a script on an input in pieces. The input called - is a stream.
func (b *bench) split(name, input, script string, t wire.Transform) (Result, string) {
	b.t.Helper()
	t.Split = max(t.Split, 1)
	task := b.task(script, &t)
	task.Item.Input = ctl.Text(name)
	if name == "-" {
		task.Stream, t.NoResume = pipeOf(b.t, input), true
	} else {
		b.write(name, input)
	}
	return b.run(task)
}

func TestSplitThroughCatReproducesAnyInput(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	random := rand.New(rand.NewPCG(1, 2))
	some := func(most int, parts ...string) (text string) {
		for range random.IntN(most + 1) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	for round := range 40 {
		input := some(60, "\n", "\r\n", "\r", "\x00", "\xff", `"`, "@", "+", "text", strings.Repeat("long", 20_000))
		transform := wire.Transform{CSV: round%2 == 1, Header: random.Int64N(3)}
		if transform.CSV {
			input = some(1, "\xef\xbb\xbf") + some(30, "a,", "\n", "b\r\n", "\"x\ny\",", "\"\"\"\r\n\"\n", ",") + some(1, "end")
		}
		transform.Split = int64(len(input)/8 + random.IntN(1+len(input)/2))
		transform.RepeatHeader = transform.Header > 0 && random.IntN(2) == 0
		name := []string{"in", "in.csv", "-"}[random.IntN(3)]
		result, output := b.split(name, input, "cat", transform)
		require.Empty(t, result.Error, "round %d", round)
		require.Zero(t, strings.Compare(input, output), "round %d: %s %+v of %.200q", round, name, transform, input)
	}
}

func TestNoRecordIsCut(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	format := func(text string) *record.Format {
		f, err := record.ParseFormat(text)
		require.NoError(t, err)
		return &f
	}
	for _, c := range []struct {
		names     string
		transform wire.Transform
		// pieces has the brackets, and without them it is the input.
		pieces string
	}{
		{"in -", wire.Transform{}, "<>"},
		{"in -", wire.Transform{Header: 1}, "header\n<>"},
		{"in -", wire.Transform{CSV: true, Header: 1}, "\xef\xbb\xbf\"na\r\nme\",note\r\n<ann,\"say \"\"hi\"\"\n\"\r\n><cy,5\" nail\r\n><di,\"no\nend\">"},
		{"in -", wire.Transform{CSV: true, CSVEscape: record.Backslash}, "<\"a\\\"\nb\"\n><c\n>"},
		{"in -", wire.Transform{InFormat: format("fb,3")}, "<h\nh><\n\n\n>"},
		{"in -", wire.Transform{InFormat: format("vb"), Header: 1}, "\x00\x05\x00\x00h<\x00\x06\x00\x00\n\n><\x00\x04\x00\x00>"},
		{"in -", wire.Transform{InFormat: format("text,,037")}, "<\x0a\x81\x25><\x82>"},
		{"in -", wire.Transform{LinesPerRecord: 2, Split: 5, Header: 1}, "h\n<1\n2\n3\n4\n><5\r\n6>"},
		{"in -", wire.Transform{LinesPerRecord: 3}, "<1\n2\n3\n><\r\n\n>"},
		{"in.fq", wire.Transform{}, "<@a\nAC\n+\n@@\n><@b\nGT\n+\nII\n>"},
		{"in.txt", wire.Transform{}, "<@a\n><b\n><c\n>"},
		{"in.CSV", wire.Transform{Header: 1}, "k,v\n<1,\"a\nb\"\n><2,\"unclosed\n><3,c\n>"},
	} {
		for name := range strings.FieldsSeq(c.names) {
			result, output := b.split(name, strings.NewReplacer("<", "", ">", "").Replace(c.pieces), bracket, c.transform)
			assert.Empty(t, result.Error, "%s: %q", name, c.pieces)
			assert.Equal(t, c.pieces, output, name)
		}
	}
}

func TestADamagedInputFailsWithItsOffset(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	fixed := &record.Format{RecFM: record.F, LRecL: 3}
	for _, c := range []struct {
		transform   wire.Transform
		input, want string
	}{
		{wire.Transform{CSV: true}, "a,b\n1,2\n3,\"oops\n4,5\n", "offset 10"},
		{wire.Transform{CSV: true, Header: 1}, "header\rrow\r", "carriage returns"},
		{wire.Transform{InFormat: fixed}, "aaabb", "offset 3"},
		{wire.Transform{InFormat: fixed, CSV: true}, "aaa", "leave out --csv"},
		{wire.Transform{InFormat: fixed, LinesPerRecord: 2}, "aaa", "leave out --lines-per-record"},
		{wire.Transform{LinesPerRecord: 3}, "1\n2\n3\n4\n5", "offset 6: the last record has only 2 of its 3 lines"},
	} {
		for _, name := range []string{"in", "-"} {
			result, _ := b.split(name, c.input, "cat", c.transform)
			assert.Contains(t, result.Error, c.want, name)
			assert.True(t, result.Incurable, c.want)
		}
	}
}

func TestARepeatedHeaderAppearsOnceAndNoDataIsTakenForIt(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const column, lateHeader = `awk -F, 'NR > 1 { print $2 }'`, `awk 'NR == 2 { print "H" } NR > 1'`
	for _, c := range []struct {
		script    string
		outHeader *int64
		// want is the output, or else part of the error.
		want string
	}{
		{`cut -d, -f2`, nil, "v\nx\nx\ny\n"},
		{`grep '[kc]'`, nil, "k,v\nc,y\n"},
		{`sed 1d`, nil, "a,x\nb,x\nc,y\n"},
		{`[ {#} = 3 ] && echo other; cat`, nil, "does not start with the header"},
		{column, nil, "may be a header or data"},
		{column, new(int64(0)), "x\nx\ny\n"},
		{lateHeader, nil, "may be a header or data"},
		{lateHeader, new(int64(1)), "H\na,x\nb,x\nc,y\n"},
		{`echo title; cat`, new(int64(2)), "title\nk,v\na,x\nb,x\nc,y\n"},
	} {
		result, output := b.split("in", "k,v\na,x\nb,x\nc,y\n", c.script, wire.Transform{Header: 1, RepeatHeader: true, OutHeader: c.outHeader})
		if strings.HasSuffix(c.want, "\n") {
			assert.Equal(t, c.want, output+result.Error, c.script)
		} else {
			assert.Contains(t, result.Error, c.want, c.script)
		}
	}
}

func TestACommandNeedNotReadItsPiece(t *testing.T) {
	t.Parallel()
	result, output := newBench(t).split("in", strings.Repeat("1234567\n", 1<<18), "head -c 1", wire.Transform{Split: 1 << 20})
	assert.Equal(t, "11", output+result.Error)
}

func TestASplitInputResumesAfterItsLastJoinedPiece(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.write("in", "a\nb\nc\nd\n")
	// Piece 3 fails once the two before it have been joined.
	const script = `echo {#} >>ran; cat; [ {#} != 3 ] || [ -e fixed ] ||
		{ until [ "$(cat .ctl/state/local/resume/partial/*/*/notes | wc -l)" = 2 ]; do sleep 0.01; done; false; }`
	task := b.task(script, &wire.Transform{Split: 1, Resume: true})
	task.Item.Output = "out"
	result, _ := b.run(task)
	assert.Contains(t, result.Error, "piece 3, at offset 4")
	assert.True(t, result.Partial)
	b.write("fixed", "")
	b.write("ran", "")
	result, _ = b.run(task)
	assert.Equal(t, "a\nb\nc\nd\n", b.read("out")+result.Error)
	assert.ElementsMatch(t, []string{"3", "4"}, strings.Fields(b.read("ran")))
}
