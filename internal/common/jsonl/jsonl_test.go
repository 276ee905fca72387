package jsonl

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMessagesSurviveAnyDivisionIntoWrites(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.SliceOfN(rapid.StringMatching(`[a\n"é]{0,9}`), 1, 9).Draw(t, "messages")
		var stream []byte
		for _, m := range sent {
			stream = append(stream, Line(m)...)
		}
		d := Decoder[string]{Limit: 64}
		var got []string
		for write := range slices.Chunk(stream, rapid.IntRange(1, 200).Draw(t, "size")) {
			require.NoError(t, d.Feed(write, func(m string) error { got = append(got, m); return nil }))
		}
		require.Equal(t, sent, got)
	})
}

func TestADecoderRecoversFromABadMessage(t *testing.T) {
	d, sum := Decoder[int]{Limit: 4}, 0
	feed := func(text string) error { return d.Feed([]byte(text), func(n int) error { sum += n; return nil }) }
	require.NoError(t, feed("123"))
	require.ErrorIs(t, feed("4\n"), syscall.EMSGSIZE)
	require.ErrorIs(t, feed("x\n"), syscall.EINVAL)
	require.NoError(t, feed("100\n20\n3\n"))
	require.Equal(t, 123, sum)
}

func TestReadTellsABadLineFromTheEnd(t *testing.T) {
	r := bufio.NewReader(strings.NewReader("1\nx\n2"))
	n, err := Read[int](r)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	_, err = Read[int](r)
	require.ErrorIs(t, err, syscall.EPROTO)
	_, err = Read[int](r)
	require.ErrorIs(t, err, io.EOF)
}
