package view

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/dataset/copybook"
	"dsfs/dataset/record"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/jsonl"
	"dsfs/internal/daemon/locks"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/vfile/vfiletest"
)

// serveReaders gives each daemon a lock table of its own.
func serveReaders(m *vfiletest.Mount, tree func(Options) vfile.Tree) *fixture {
	f := newFixture(m.T)
	m.Serve(func() vfile.Tree {
		f.Locks = locks.New(locks.Options{Log: f.Log, Memory: m.Memory})
		f.Locks.Attach(f)
		require.NoError(m, f.Locks.Inherit())
		return tree(f.Options)
	})
	return f
}

func TestAReaderKeepsItsFileItsFormatAndItsHold(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		f := serveReaders(m, func(o Options) vfile.Tree { return Records(o, ctl.TextDir, nil) })
		f.put("d", "ab  cd  ", record.Format{RecFM: record.FB, LRecL: 4})
		text := m.Open("d", os.O_RDONLY)
		assert.Equal(m, "ab", text.Next(2))
		require.NoError(m, record.Label(f.path("d"), record.Format{RecFM: record.FB, LRecL: 8}))
		require.NoError(m, os.Remove(f.path("d")))
		m.TakeOver()
		assert.Equal(m, "\ncd\n", text.Next(100))
		assert.Contains(m, string(f.Locks.Metrics()), "dsfs_holds 1\n")
		text.Close()
	})
}

func TestAConcatenationOutlastsItsDaemonAndItsDefinition(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		f := serveReaders(m, Concat)
		f.put("a", "one", record.Format{})
		f.put("b", "-two", record.Format{})
		definition, list := m.Open(ctl.ConcatNew, os.O_RDWR), string(jsonl.Line([]ctl.Part{{Name: "a", End: '\n'}, {Name: "b", Skip: 1}}))
		definition.Send(list[:9])
		definition.Send(list[9:])
		name := definition.Next(5) + definition.Next(100)
		m.TakeOver()
		joined := m.Open(name, os.O_RDONLY)
		definition.Close()
		m.TakeOver()
		assert.Equal(m, "one\ntwo", joined.Next(100))
		joined.Close()
	})
}

func TestACopybookIsShelvedThroughATakeover(t *testing.T) {
	vfiletest.AtEveryStep(t, func(m *vfiletest.Mount) {
		const book = "       01 R.\n          05 A PIC X.\n"
		serveReaders(m, Copybooks)
		shelving, line := m.Open(ctl.CopybookNew, os.O_WRONLY), string(jsonl.Line(book))
		shelving.Send(line[:9])
		shelving.Send(line[9:])
		stored := m.Open(copybook.Digest([]byte(book)), os.O_RDONLY)
		m.TakeOver()
		assert.Equal(m, book, stored.Next(100))
	})
}
