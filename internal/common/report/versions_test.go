package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
)

func TestVersionsSayWhoMadeEachChange(t *testing.T) {
	var text strings.Builder
	require.NoError(t, Versions(&text, []ctl.Version{
		{ID: "3", Path: "log", Why: "failed", Job: "POST", Program: "sh", Offset: 10, Size: 4},
		{ID: "2", Path: "my file", Why: "removed", Program: "rm", UID: 7},
		{ID: "1", Path: "?", PathEncoded: "\xff", Why: "replaced", UID: 8},
	}))
	assert.Regexp(t, `(?m)^3 .*failed append"? +job POST \(uid 0\) +4 +log\n2 .* rm \(uid 7\) +0 +"my file"\n1 .* uid 8 +0 +"\\xff"$`, text.String())
}

func TestDryRunOfAnUndoSaysWhatItWouldDo(t *testing.T) {
	changes := []ctl.UndoChange{{Path: "f", Effect: "restored", ID: "1"}, {Path: "g", Effect: "removed"}}
	for dryRun, want := range map[bool]string{
		false: "restored f from version 1\nremoved g\n",
		true:  "would restore f from version 1\nwould remove g\n",
	} {
		var text strings.Builder
		require.NoError(t, Undo(&text, changes, dryRun))
		assert.Equal(t, want, text.String())
	}
}
