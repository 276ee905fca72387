package record

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var inBlocks = Format{RecFM: VB, BDW: true}

func blockOf(records ...string) []byte {
	var data []byte
	for _, r := range records {
		data = append(data, withRDW(inBlocks, []byte(r))...)
	}
	return withRDW(inBlocks, data)
}

func TestPiecesAreWholeBlocks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var blocks [][]byte
		records := 0
		for _, block := range rapid.SliceOfN(rapid.SliceOfN(rapid.String(), 1, 5), 1, 10).Draw(t, "blocks") {
			blocks, records = append(blocks, blockOf(block...)), records+len(block)
		}
		in := bytes.NewReader(slices.Concat(blocks...))
		pieces, err := split(slices.Concat(blocks...), inBlocks, 1, rapid.IntRange(4, 64).Draw(t, "window"))
		require.NoError(t, err)
		require.Equal(t, blocks, pieces)
		count, err := Count(in, in.Size(), inBlocks)
		require.NoError(t, err)
		require.EqualValues(t, records, count)
		require.ErrorIs(t, Notice(in, in.Size(), Format{RecFM: VB}), ErrBlocked)
		require.NoError(t, Notice(in, in.Size(), Format{RecFM: VB, NoBDW: true}))
	})
}

func TestAHeaderMustEndItsBlock(t *testing.T) {
	in := bytes.NewReader(slices.Concat(blockOf("a", "b"), blockOf("c")))
	end, err := Syntax{Format: inBlocks}.HeaderEnd(in, in.Size(), 2)
	require.NoError(t, err)
	assert.EqualValues(t, 14, end)
	_, err = Syntax{Format: inBlocks}.HeaderEnd(in, in.Size(), 1)
	require.ErrorContains(t, err, "record 1 is not the last of its block")
}

func TestDamagedBlocksAndTheirAdvice(t *testing.T) {
	good := string(blockOf("a", "b"))
	for _, c := range []struct {
		format     Format
		data, want string
	}{
		{inBlocks, good + "\x00\x09", "offset 14: the file ends inside a block descriptor word"},
		{inBlocks, good + good[:13], "offset 14: the last block has only 13 of its 14 bytes"},
		{inBlocks, good + "\x00\x04\x00\x00", "offset 14: bad block descriptor word 00040000"},
		{inBlocks, good + "\x00\x09\x00\x00\x00\x06\x00\x00ab", "offset 18: the last record has only 5 of its 6 bytes in the block"},
		{inBlocks, good + "\x00\x09\x00\x00\x00\x05\x01\x00a", "spanned"},
		{inBlocks, good[4:], "--rdw zos --bdw=false'"},
		{Format{RecFM: VB, LRecL: 5}, good, "--rdw zos --bdw'"},
		{Format{RecFM: VB, RDW: GnuCOBOL}, good, "--rdw zos --bdw'"},
		{Format{RecFM: VB}, "\x00\x01\x00\x00a", "--rdw gnucobol"},
	} {
		require.ErrorContains(t, Verify(strings.NewReader(c.data), int64(len(c.data)), c.format), c.want)
	}
}

// FuzzDescriptorWords checks that the splitter and the scanner agree on any
// bytes, and that each error gives its offset.
func FuzzDescriptorWords(f *testing.F) {
	formats := []Format{inBlocks, {RecFM: V}, {RecFM: V, RDW: GnuCOBOL}, {RecFM: VB, BDW: true, LRecL: 6}}
	for i := range formats {
		f.Add(slices.Concat(blockOf("a", ""), blockOf("bcd")), uint8(i))
		f.Add([]byte("\x80\x00\x00\x09\x00\x05\x00\x00a\x00"), uint8(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, which uint8) {
		format, in := formats[int(which)%len(formats)], bytes.NewReader(data)
		count, countErr := Count(in, in.Size(), format)
		_, splitErr := split(data, format, 1, 8)
		require.Equal(t, countErr, splitErr)
		s := newScanner(in, in.Size(), format)
		var scanErr error
		for scanErr == nil {
			_, scanErr = s.next()
		}
		if countErr == nil {
			require.EqualError(t, scanErr, "EOF")
			require.Equal(t, count, s.records)
			return
		}
		require.Regexp(t, `^offset \d+: `, countErr.Error())
		require.Equal(t, countErr, scanErr)
	})
}
