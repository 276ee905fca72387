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
	m := rig.New(t)
	m.Sh(`printf '1\n2' >a; printf '\357\273\2773\r\n' >b; printf 4 | tee c d >/dev/null; dsfs alloc a d --recfm text`).OK()
	assert.Equal(t, "1\n2\n3\r\n4\n1\n2", m.Run(job("cat $DD_IN", in("a", "b", "d", "a")...)...).OK())

	// A file with no label and no lines may as well be a fixed record.
	assert.Equal(t, "44", m.Run(job("cat $DD_IN", in("c", "c")...)...).Exits(0, "warning", "c: it has no record format", "--dcb").Stdout)
	for dcb, want := range map[string]string{"IN:text": "4\n4", "IN:f,1": "44"} {
		result := m.Run(job("cat $DD_IN", append(in("c", "c"), "--dcb", dcb)...)...)
		assert.Equal(t, want, result.OK())
		assert.Empty(t, result.Stderr)
	}
}

func TestPartsThatDisagreeAreRefused(t *testing.T) {
	m := rig.New(t)
	m.Sh(`printf abcd | tee f4 fb4 f2 ebcdic short bare >/dev/null; mkdir dir
		dsfs alloc f4 --recfm f --lrecl 4; dsfs alloc fb4 --recfm fb --lrecl 4; dsfs alloc f2 --recfm f --lrecl 2
		dsfs alloc ebcdic --recfm f --lrecl 4 --codepage 037; dsfs alloc short --recfm f --lrecl 4; printf e >>short`).OK()
	for part, want := range map[string]string{
		"f2": "--lrecl 2, disagrees with that of f4", "ebcdic": "--codepage 037, disagrees", "bare": "disagrees",
		"short": "offset 4", "dir": "GROUP(*)",
	} {
		m.Run(job("touch ran", append(in("f4", part), "--dd", "OUT:new,keep,keep=out")...)...).Exits(125, "DD IN: "+part, want)
	}
	assert.Equal(t, absent, content(t, m, "ran"))
	assert.Equal(t, absent, content(t, m, "out"))
	m.Run("dsfs", "alloc", "bare", "--recfm", "f", "--lrecl", "4").OK()
	assert.Equal(t, "abcdabcdabcd", m.Run(job("cat $DD_IN", in("f4", "fb4", "bare")...)...).OK())
}

func TestAllOfAGroupsGenerations(t *testing.T) {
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
	m := rig.New(t)
	write, count := compile(t, "records"), compile(t, "count")
	for _, day := range []string{"monday", "tuesday"} {
		m.Run("dsfs", "run", "--check", "--dd", "FIXED:new,delete=fixed", "--dd", "VARYING:new="+day, "--dcb", "VARYING:vb,300,gnucobol", "--", write).OK()
	}
	_, total := numbers(t, m.Run("dsfs", "run", "--dd", "VARYING:shr=monday", "--dd", "VARYING:shr=tuesday", "--", count).OK())
	assert.Equal(t, 2*cobolRecords, total)
}

func TestAConcatenationHasItsReadersRights(t *testing.T) {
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
	m.Run(job(":", "--dd", "A:mod=a", "--dcb", "A:fb,4")...).OK()
	m.Run(job(":", "--dd", "A:mod=a", "--dcb", "A:fb,2")...).Exits(125, "DD A: a: it has --recfm fb --lrecl 4")
	for dcb, want := range map[string]string{
		"X:fb,4": "no --dd", "fb,4": "NAME:RECFM", "A:fb": "need an lrecl", "A:vbs": "spanned", "A:fb,4,999": "choose one of 037", "A:fb,x": "not a number",
	} {
		m.Run(job(":", "--dd", "A:new=c", "--dcb", dcb)...).Exits(125, want)
	}
}

func TestAShortRecordFailsTheJob(t *testing.T) {
	m := rig.New(t)
	m.Sh(`printf abcd >f; dsfs alloc f --recfm fb --lrecl 4; printf '\0\5\0\0a' >v; dsfs alloc v --recfm vb`).OK()
	for name, offset := range map[string]string{"f": "offset 4", "v": "offset 5"} {
		good := m.Read(name)
		m.Run(job("printf x >>$DD_X", "--dd", "X:old,keep,restore="+name)...).Exits(125, "DD X: "+name, offset)
		assert.Equal(t, good, m.Read(name))
		assert.Empty(t, m.Run(job("cat $DD_X >copy; cat copy >$DD_X", "--check", "--dd", "X:mod="+name)...).Exits(0).Stderr)

		for _, flags := range [][]string{{"--dd", "X:mod=" + name}, {"--old", name}} {
			m.Write(name, good)
			m.Run(job("printf x >>"+name, flags...)...).Exits(125, "--no-check", name+": "+offset)
		}
		m.Run(job("touch ran", "--dd", "X:shr="+name)...).Exits(125, "DD X: "+name, offset)
		assert.Empty(t, m.Run(job(":", "--no-check", "--dd", "X:shr="+name)...).Exits(0).Stderr)
	}
	m.Run(job("echo x >$DD_OUT", "--dd", "OUT:new=out", "--dcb", "OUT:fb,80")...).Exits(125, "only 2 of its 80 bytes")
	assert.Equal(t, absent, content(t, m, "ran"))
	assert.Equal(t, absent, content(t, m, "out"))
}
