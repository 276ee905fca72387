package view

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/txn"
	"dsfs/internal/daemon/verdict"
	"dsfs/internal/daemon/versions"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/vfile/vfiletest"
	"dsfs/internal/daemon/whole"
)

// deadTrees keeps finalizers from closing the descriptors that successors use.
var deadTrees []vfile.Tree

// judged is a fixture whose verdicts are recorded.
type judged struct {
	*fixture
	watcher *verdict.Watcher
}

func (j judged) BeginVerdict(opener int) *verdict.Write { return j.watcher.Begin(opener, false) }

// inOrder turns each Write into the WriteAt that comes next.
type (
	inOrder     struct{ vfile.Tree }
	inOrderFile struct{ *textWriter }
)

func (t inOrder) Open(call vfile.Call, names []string, flags int) (vfile.File, error) {
	file, err := t.Tree.Open(call, names, flags)
	w, _ := file.(*textWriter)
	return inOrderFile{w}, err
}

func (f inOrderFile) Write(call vfile.Call, p []byte) error { return f.WriteAt(call, p, f.next) }

func TestTextIsWrittenOnceWhereverTheDaemonDies(t *testing.T) {
	for flag, want := range map[int]string{os.O_TRUNC: "ab  cde f   ", os.O_APPEND: "old ab  cde f   "} {
		vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
			f := newFixture(m.T)
			f.put("d", "old ", record.Format{RecFM: record.FB, LRecL: 4})
			kept, err := versions.Open(f.Store)
			require.NoError(m, err)
			m.Serve(func() vfile.Tree {
				o, watcher := f.Options, &verdict.Watcher{Memory: m.Memory}
				o.Files, o.Writes = judged{f, watcher}, whole.Open(f.Store, txn.Open(f.Store, kept, f.Log), f.Log, nil)
				o.Writes.Txns.Memory, o.Locks = m.Memory, locks.New(locks.Options{Log: f.Log, Memory: m.Memory})
				o.Locks.Attach(f)
				tree := Records(o, ctl.TextDir, nil)
				deadTrees = append(deadTrees, tree)
				require.NoError(m, o.Writes.Txns.Inherit())
				require.NoError(m, watcher.Inherit())
				_, err := o.Writes.ResumeOthers(watcher)
				require.NoError(m, err)
				require.NoError(m, o.Writes.Txns.Recover("", nil))
				return inOrder{tree}
			})
			text := m.Open("d", os.O_WRONLY|flag)
			text.Send("ab\ncd")
			text.Send("e\nf")
			text.Close()
			assert.Equal(m, want, f.stored("d"))
			assert.Empty(m, f.logged())
		})
	}
}
