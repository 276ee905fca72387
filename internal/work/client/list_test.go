package client

import (
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func entries(list InputList, text string) (all []string, err error) {
	err = list.read(iotest.HalfReader(strings.NewReader(text)), "list", func(some []string) error {
		all = append(all, some...)
		return nil
	})
	return all, err
}

func TestAListReadsTheSameHoweverItWasSaved(t *testing.T) {
	for _, text := range []string{"a b\n c\n", "a b\n c", "a b\r\n c\r\n", "\xef\xbb\xbfa b\n c\n", "\n\na b\r\n\r\n \t\n c\n\n"} {
		got, err := entries(InputList{}, text)
		require.NoError(t, err)
		assert.Equal(t, []string{"a b", " c"}, got, "%q", text)
	}
}

func TestAnAmbiguousListIsRefusedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"a\nb\x00c\x00":                         "list, line 2: it has a NUL byte; use -0",
		"a\rb\r":                                "list, line 1: it has a carriage return",
		"\xff\xfea\x00\n\x00":                   "list, line 1: the list is UTF-16",
		"a\n" + strings.Repeat("x", maxEntry+1): "list, line 2: it is over 127 KiB",
	} {
		_, err := entries(InputList{}, text)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzNULListsAreExact(f *testing.F) {
	f.Add("a\r\n\x00\x00\xef\xbb\xbf \x00last")
	f.Fuzz(func(t *testing.T, text string) {
		text = text[:min(len(text), maxEntry)]
		got, err := entries(InputList{Null: true}, text)
		require.NoError(t, err)
		var want []string
		for entry := range strings.SplitSeq(text, "\x00") {
			if entry != "" {
				want = append(want, entry)
			}
		}
		assert.Equal(t, want, got)
	})
}
