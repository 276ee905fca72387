package batch

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/dataset/record"
	"dsfs/e2e/internal/rig"
)

// in returns the flags that concatenate paths as the DD IN.
func in(paths ...string) (flags []string) {
	for _, path := range paths {
		flags = append(flags, "--dd", "IN:shr="+path)
	}
	return flags
}

func TestAConcatenationIsOneSeekableFile(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Sh("seq 100000 >a; : >empty; seq 7 >b; cat a b a >want").OK()
		path := m.Run(job(`cmp want $DD_IN
			test $(stat -c %s $DD_IN) = $(stat -c %s want)
			tac want >back; tac $DD_IN | cmp - back
			cmp -i 588890 want $DD_IN
			echo $DD_IN`, in("a", "empty", "b", "a")...)...).OK()
		rig.Eventually(t, "the file to go with its job", func() bool { return m.Run("test", "-e", strings.TrimSpace(path)).Status == 1 })
		m.Run(job("echo x >>$DD_IN", in("a", "b")...)...).Exits(2, "Read-only")

		reading := midJob(m.Shell, "", in("a", "b")...)
		writer := m.QueueSh(": >>b")
		reading.Release()
		writer.Wait().OK()

		changing := job("tail -n 1 $DD_IN; echo 8 >>b; tail -n 1 $DD_IN; : >b; wc -c <$DD_IN", "--dd", "IN:shr=empty", "--dd", "IN:old=b")
		assert.Equal(t, "7\n8\n0\n", m.Run(changing...).OK())

		m.Run(job("cat $DD_IN", "--dd", "IN:old,delete=empty", "--dd", "IN:old,delete=b")...).OK()
		assert.Equal(t, absent, content(t, m, "b"))
	})
}

func TestConcatenatedLinesStayApart(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`printf '1\n2' >a; printf '\357\273\2773\r\n\32' >b; dsfs alloc b --recfm text`).OK()
	m.Run(job("touch ran", append(in("a", "b"), "--dd", "OUT:new,keep,keep=out")...)...).Exits(125, "DD IN: a: it has no record format", "--dcb")
	assert.Equal(t, []string{"a", "b"}, list(t, m.Root))
	assert.Equal(t, "1\n2\n3\r\n1\n2", m.Run(job("cat $DD_IN", append(in("a", "b", "a"), "--dcb", "IN:text")...)...).OK())
}

func TestAllOfAGroupsGenerations(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh("dsfs alloc g --gdg --limit 3; echo last >f; mkdir dir").OK()
	assert.Empty(t, m.Run(job("cat $DD_IN", in("g(*)")...)...).OK())
	m.Sh(`for i in 1 2 3 4; do dsfs run --dd 'OUT:new=g(+1)' -- sh -c "echo $i >\$DD_OUT"; done; echo no >g/notes`).OK()
	assert.Equal(t, "4\n3\n2\nlast\n", m.Run(job("cat $DD_IN", in("g(*)", "f")...)...).OK())
	assert.Equal(t, m.Path("g")+"\n", m.Run(job("echo $DD_IN", in("g")...)...).OK())
	m.Run(job(":", in("dir(*)")...)...).Exits(125, "not a generation data group")

	// A reader waits for the job that is adding one, and does not see its own.
	adding := midJob(m.Shell, "echo 5 >$DD_OUT", "--dd", "OUT:new=g(+1)")
	merging := m.Queue(job("paste -s $DD_IN >$DD_OUT", append(in("g(*)"), "--dd", "OUT:new=g(+1)")...)...)
	adding.Release()
	merging.Wait().OK()
	assert.Equal(t, "5\t4\t3\n", m.Read("g/G0006V00"))
}

func TestGnuCOBOLReadsAConcatenation(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	write, count := compile(t, "records"), compile(t, "count")
	for _, day := range []string{"monday", "tuesday"} {
		m.Run("dsfs", "run", "--check", "--dd", "FIXED:new,delete=fixed", "--dd", "VARYING:new="+day, "--dcb", "VARYING:vb,300,gnucobol", "--", write).OK()
	}
	_, total := numbers(t, m.Run("dsfs", "run", "--dd", "VARYING:shr=monday", "--dd", "VARYING:shr=tuesday", "--", count).OK())
	assert.Equal(t, 2*cobolRecords, total)
}

func TestAConcatenationHasItsReadersRights(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	m.Sh("chmod 755 .; echo 1 >a; echo 2 >b; chmod 600 b").OK()
	p := midJob(m.Shell, "echo $DD_IN", in("a", "b")...)
	path := strings.Fields(p.Stdout())[0]
	m.As(rig.Alice).Run("cat", path).Exits(1, "Permission denied")
	m.Sh("chmod 644 b").OK()
	assert.Equal(t, "1\n2\n", m.As(rig.Alice).Run("cat", path).OK())
	p.Release()
}

func TestDCB(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh("dsfs alloc g --gdg --limit 2 --recfm fb --lrecl 4 --codepage 1047; echo abc >bare").OK()
	m.Run(job("echo ZOË >.ctl/text/a", "--dd", "A:new=a", "--dd", "B:mod=b", "--dd", "G:new=g(+1)", "--dd", "IN:shr=bare",
		"--dcb", "A:FB,4,037", "--dcb", "B:vba,137,bdw", "--dcb", "G:fb,80", "--dcb", "IN:f,4")...).OK()
	assert.Equal(t, "\xe9\xd6\x73\x40", m.Read("a"))
	for name, want := range map[string]record.Format{
		"a":    {RecFM: record.FB, LRecL: 4, CodePage: "037"},
		"b":    {RecFM: record.VBA, LRecL: 137, RDW: record.ZOS, BDW: true},
		"g(0)": {RecFM: record.FB, LRecL: 80, CodePage: "1047"},
		"bare": {RecFM: record.Text},
	} {
		assert.Equal(t, want, ls(t, m, name)[0].Format, name)
	}
}

func TestAShortRecordFailsTheJob(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`printf abcd >f; dsfs alloc f --recfm fb --lrecl 4`).OK()
	m.Run(job("printf x >>$DD_X", "--dd", "X:old,keep,restore=f")...).Exits(125, "DD X: f", "offset 4")
	assert.Equal(t, "abcd", m.Read("f"))
	m.Run(job("printf x >>f", "--old", "f")...).Exits(125, "--no-check", "f: offset 4")
	m.Run(job("touch ran", "--dd", "X:shr=f")...).Exits(125, "DD X: f", "offset 4")
	assert.Empty(t, m.Run(job(":", "--no-check", "--dd", "X:shr=f")...).Exits(0).Stderr)
	m.Run(job("echo x >$DD_OUT", "--dd", "OUT:new=out", "--dcb", "OUT:fb,80")...).Exits(125, "only 2 of its 80 bytes")
	assert.Equal(t, absent, content(t, m, "ran"))
	assert.Equal(t, absent, content(t, m, "out"))
}
