package ctl

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func spell(dd DD, path string) string {
	return fmt.Sprintf("%s:%s,%s,%s=%s", dd.Name, dd.Status, dd.Normal, dd.Abnormal, path)
}

var parsedDDs = map[string]string{
	"IN:SHR=a=b:c,d":         "IN:shr,keep,keep=a=b:c,d",
	"out:New=g(+1)":          "out:new,keep,delete=g(+1)",
	"A:new,CATLG,catlg=f":    "A:new,keep,keep=f",
	"A:old,delete=f":         "A:old,delete,keep=f",
	"SYS-IN#:mod,,restore=f": "SYS-IN#:mod,keep,restore=f",
}

func TestParseDD(t *testing.T) {
	for text, want := range parsedDDs {
		dd, path, err := ParseDD(text)
		require.NoError(t, err)
		assert.Equal(t, want, spell(dd, path))
	}
	for _, text := range []string{"", "A=f", "A:old", "A:old=", ":old=f", "A B:old=f", "A:,keep=f", "A:old,restore=f", "A:old,keep,keep,keep=f"} {
		_, _, err := ParseDD(text)
		require.ErrorContains(t, err, "DD ", text)
	}
}

func FuzzParseDD(f *testing.F) {
	for text := range parsedDDs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dd, path, err := ParseDD(text)
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		require.True(t, strings.HasPrefix(text, dd.Name+":") && strings.HasSuffix(text, "="+path))
		again, samePath, err := ParseDD(spell(dd, path))
		require.NoError(t, err)
		require.Equal(t, dd, again)
		require.Equal(t, path, samePath)
		if group, _, _ := cutGeneration(path); group != "" {
			require.Regexp(t, `^\([-+]?\d+\)$`, path[len(group):])
		}
	})
}
