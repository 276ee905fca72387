package journal

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestAnOldEntryCountsUntilItsFilesChange(t *testing.T) {
	for _, transform := range []wire.Transform{{}, {InPlace: true}} {
		w := newWork(t, transform)
		in := w.Input()
		w.journal(t, w.oldEntry(in.Stamp, 0, w.outputs(in.Stamp)[0]))
		assert.Equal(t, Done, w.status(t))
		assert.Equal(t, Done, w.status(t), "once it is converted")

		w.write(t, "in", "INPUT\n")
		require.NoError(t, os.Chtimes(w.Mount.Path("in"), time.Time{}, time.Unix(0, in.Modified)))
		assert.Equal(t, transform.InPlace, w.status(t) == Done, "in place, to run twice would be worse than to miss a change")
		w.write(t, "in", "a new delivery\n")
		assert.Equal(t, Undone, w.status(t))
	}
}

func TestAnOldShareIsNotRunAgain(t *testing.T) {
	w := newWork(t, wire.Transform{InPlace: true})
	f := w.join(t)
	in := w.Input()
	request := f.request(wire.PutRecord, w.Item)
	request.Value = digest(fmt.Sprint(in.Size, in.Modified, in.Size, in.Modified))
	_, err := f.State.Ask(request)
	require.NoError(t, err)
	assert.Equal(t, "skipped", w.verdict(f))
}
