package journal

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
)

// Users' journals hold these digests, so a change would make --resume transform
// their files again.
func TestOldEntriesStillMatch(t *testing.T) {
	for want, transform := range map[string]wire.Transform{
		"253a16a1ef2a1a2223cbb5b42b4b80ad": {},
		"91e0482fdb9c64d32ac97e6fdb56b3fc": {InPlace: true, Split: 9, CSV: true, Header: 1},
		"af32eb5116a02f0591a8999eab366d71": {OutFormat: &record.Format{RecFM: record.VB, LRecL: 80, BDW: true, CodePage: "037"}},
	} {
		recipe := &wire.Recipe{Command: []ctl.Text{"./p", "{}"}, Dir: "/d", Transform: &transform}
		w := Work{Recipe: recipe, Item: wire.Item{Input: "in", Output: "out"}}
		assert.Equal(t, want, fmt.Sprintf("%x", w.oldEntry(stamp.Stamp{Size: 1, Modified: 2}, 3, stamp.Stamp{Size: 4, Modified: 5})))
	}
}
