package batch

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// cards makes the dataset cards, of three 8-byte records in code page 037.
func cards(m *rig.Mount) (stored string) {
	m.Sh(`printf '%-8s' PEAR ' FIG' APPLE | iconv -t IBM037 >cards; dsfs alloc cards --recfm fb --lrecl 8 --codepage 037`).OK()
	return m.Read("cards")
}

const cardsText = "PEAR\n FIG\nAPPLE\n"

func TestOrdinaryToolsReadText(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	cards(m)
	m.Sh(`mkdir dir; printf '\357\273\277FIG\r\nLIME' >dir/notes; ln -s ../cards dir/near; ln -s "$PWD/cards" dir/far; ln -s ../../cards out
		printf 'PEAR\n FIG\nAPPLE\n' >plain`).OK()
	for script, want := range map[string]string{
		"cat cards dir/near dir/far":                                   strings.Repeat(cardsText, 3),
		"cat dir/notes":                                                "FIG\nLIME\n",
		"grep -r FIG . | sort":                                         "./cards: FIG\n./dir/notes:FIG\n./plain: FIG\n",
		"sort cards":                                                   " FIG\nAPPLE\nPEAR\n",
		"tail -n 1 cards; wc -c <cards; tac cards":                     "APPLE\n16\nAPPLE\n FIG\nPEAR\n",
		"cmp cards ../../plain; diff -q cards ../../plain":             "",
		"{ read -r a; read -r b; echo $a$b; } <cards":                  "PEARFIG\n",
		"cp cards ../../copy; cat ../../copy; rm ../../copy":           cardsText,
		"DD_IN=cards dsfs run --shr ../../cards -- sh -c 'cat $DD_IN'": cardsText,
		"stat -c %s cards; test ! -e out":                              "16\n",
	} {
		assert.Equal(t, want, m.In(m.Path(".ctl/text")).Sh(script).OK(), script)
	}
}

func TestOrdinaryToolsWriteText(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--passthrough", "off") // so that the kernel caches the dataset
	for script, want := range map[string]string{
		`printf 'ZOË\n\nX\n' >$1`:                           "ZOË\n\nX\n",
		`printf '\357\273\277ZOË\r\n\r\nX' >$1`:             "ZOË\n\nX\n",
		`echo A >>$1; printf B >>$1; echo C | tee -a $1`:    cardsText + "A\nB\nC\n",
		`{ printf A; env printf B; env echo; echo C; } >$1`: "AB\nC\n",
		`{ echo A; sh -c 'exit 1' || echo B; } >$1`:         "A\nB\n",
		`{ echo A; echo B >>/dev/stdout; echo C; } >$1`:     "A\nB\nC\n",
		`sort -o $1 $1`:              " FIG\nAPPLE\nPEAR\n",
		`echo A >plain; cp plain $1`: "A\n",
		`python3 -c "f = open('$1', 'r+'); s = f.read(); f.seek(0); f.truncate(); f.write(s.lower()); f.close()"`: "pear\n fig\napple\n",
		`dsfs run --old cards -- sh -ec "sed s/FIG/LIME/ $1 >new; cp new $1"`:                                     "PEAR\n LIME\nAPPLE\n",
		`: >$1`:            "",
		`: >>$1; touch $1`: cardsText,
		`dsfs run --dd X:mod=cards -- sh -c "echo A >$1"`:                        cardsText + "A\n",
		`! dsfs run --dd X:old,keep,restore=cards -- sh -c "echo A >$1; exit 3"`: cardsText,
	} {
		cards(m)
		m.Sh(`chmod 640 cards; ln -f cards link; `+script, ".ctl/text/cards").OK()
		assert.Equal(t, want, m.Read(".ctl/text/cards"), script)
		assert.Equal(t, want, m.Sh(`iconv -f IBM037 -t LATIN1 link | dd conv=unblock cbs=8 status=none | iconv -f LATIN1 -t UTF-8`).OK(), script)
		assert.Equal(t, fmt.Sprintln(640, 8*strings.Count(want, "\n")), m.Run("stat", "-c", "%a %s", "cards").OK(), script)
	}
}

func TestEveryFormatThroughTheView(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`seq -f 'é %g' 30000 >want`).OK()
	for _, format := range []string{"text --codepage 1047", "fba --lrecl 13 --codepage 1399", "vb --bdw --codepage IBM-273"} {
		m.Sh(`rm -f d; dsfs alloc d --recfm ` + format + `
			head -n 20000 want >.ctl/text/d; tail -n +20001 want >>.ctl/text/d
			dsfs map --in-place --split 100K d -- cat
			cmp want .ctl/text/d`).OK()
		assert.EqualValues(t, 30000, *ls(t, m, "d")[0].Records, format)
	}
	m.Sh(`printf A >t; printf '\301\25' >nl; dsfs alloc nl --codepage 1047; echo B | tee -a .ctl/text/t .ctl/text/nl`).OK()
	assert.Equal(t, "A\nB\n", m.Read("t"))
	assert.Equal(t, "\xc1\x15\xc2\x15", m.Read("nl"))
}

func TestAFailedWriteOfTextChangesNothing(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("the dataset stays as it was")
	stored := cards(m)
	for script, logged := range map[string]string{
		`{ seq 100000; echo TOO LONG A LINE; } | cat >$1`:  "record 100001: the line is longer than the 8 bytes",
		`printf 'A\n€\n' | cat >>$1`:                       "record 2: code page 037 lacks the character U+20AC",
		`printf 'A\nB\n123456789' >$1`:                     "record 3: the line is longer",
		`sh -c 'echo A; kill -9 $$' >$1`:                   "was killed by SIGKILL",
		`sh -c 'echo A; exit 3' >>$1`:                      "exited with status 3",
		`sh -c 'echo A; echo B >/dev/stdout; exit 3' >>$1`: "exited with status 3",
		`dash -c 'sort missing >$1; exit' - $1`:            "exited with status 2",
		`echo A | dd of=$1 conv=notrunc`:                   "O_TRUNC or O_APPEND",
		`truncate -s 3 $1`:                                 "O_TRUNC or O_APPEND",
	} {
		before := len(m.Log())
		assert.NotZero(t, m.Sh(script, ".ctl/text/cards").Status, script)
		assert.Equal(t, stored, m.Read("cards"), script)
		rig.Eventually(t, logged+" in the log after "+script, func() bool { return strings.Contains(m.Log()[before:], logged) })
	}
	require.ErrorIs(t, os.Truncate(m.Path(".ctl/text/cards"), 0), syscall.EINVAL)

	m.Sh("printf x >>cards; echo A >>.ctl/text/cards").Exits(1, "Bad message")
	assert.Equal(t, stored+"x", m.Read("cards"))

	// An undo leaves alone a file that has taken the dataset's place meanwhile.
	m.Sh("exec 3>.ctl/text/cards; echo A >&3; echo other >new; mv new cards; echo € >&3").Exits(1)
	assert.Equal(t, "other\n", m.Read("cards"))
}

func TestAWriteOfTextDiesWithTheDaemon(t *testing.T) {
	t.Parallel()
	for _, redirect := range []string{">", ">>"} {
		m := rig.New(t)
		m.AllowLog("cards")
		stored := cards(m)
		writer := m.StartSh(`exec 3` + redirect + `.ctl/text/cards; seq 1000 >&3; echo held; read -r _`)
		writer.AwaitOutput("held")
		require.NotEqual(t, stored, m.Stored("cards"))
		m.KillDaemon()
		writer.Kill()
		m.Remount()
		assert.Equal(t, stored, m.Read("cards"))
	}
}

func TestTheViewWaitsForASurvivorOfAKilledDaemon(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Write("d", "")
	survivor := m.StartSh(`exec 3>d; echo first >&3; echo held; read -r _ || :; echo last >&3`)
	survivor.AwaitOutput("held")
	m.KillDaemon()
	m.Remount()
	reader := m.Queue("cat", ".ctl/text/d")
	survivor.Release()
	assert.Equal(t, "first\nlast\n", reader.Wait().OK())
}

func TestAFullDiskFailsAWriteOfText(t *testing.T) {
	t.Parallel()
	m := mountOver(t, "tmpfs", "size=1m")
	m.AllowLog("no space left")
	m.Write("d", "old\n")
	m.Sh("seq 1000000 >.ctl/text/d").Exits(1, "No space left")
	assert.Equal(t, "old\n", m.Read("d"))
}

func TestARecordThatIsNoLineFailsTheRead(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	cards(m)
	m.Sh(`printf 'A\nB     ' | iconv -t IBM037 >>cards; cp cards bare; dsfs alloc raw --recfm u`).OK()
	assert.Equal(t, cardsText, m.Run("cat", ".ctl/text/cards").Exits(1, "Invalid or incomplete multibyte").Stdout)
	m.AwaitLog("record 4 cannot be a line")
	m.Run("cat", ".ctl/text/raw").Exits(1, "Invalid argument")
	m.AwaitLog("recfm u has no records")

	m.Run("cat", ".ctl/text/bare").Exits(1)
	m.AwaitLog("dsfs alloc --codepage")
	assert.Equal(t, "PEAR     FIG    APPLE   A\nB     \n", m.Sh("dsfs alloc bare --codepage 037; cat .ctl/text/bare").OK())
}

func TestTheViewTakesTheDatasetsEnqueue(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	cards(m)
	for _, c := range []struct{ mode, held, waits string }{
		{rig.OLD, "cards", ": <.ctl/text/cards"},
		{rig.SHR, "cards", ": >>.ctl/text/cards"},
		{rig.OLD, ".ctl/text/cards", ": <cards"},
		{rig.SHR, ".ctl/text/cards", ": >>cards"},
	} {
		holder := m.Hold(c.mode, c.held)
		assert.Equal(t, c.mode, m.AwaitHolders("cards", 1)[0].Mode)
		waiter := m.QueueSh(c.waits)
		holder.Release()
		waiter.Wait().OK()
	}
	// A program is inside the hold of a descriptor that it has inherited.
	assert.Equal(t, cardsText, m.Sh("{ cat .ctl/text/cards; cat cards >/dev/null; } 9>>.ctl/text/cards").OK())
}

func TestTheViewOfAnExemptDataset(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--exempt", "cards")
	cards(m)
	holder := m.Hold(rig.SHR, ".ctl/text/cards")
	m.Sh(`for i in $(seq 20); do echo $i >.ctl/text/cards; test "$(<.ctl/text/cards)" = $i; done`).OK()
	holder.Release()
}

func TestTheViewOnOtherMounts(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string]rig.Options{"root": {}, "unprivileged": {UID: rig.Nobody}} {
		t.Run(name, func(t *testing.T) {
			m := opts.Mount(t)
			m.AllowLog("the dataset stays as it was")
			m.Sh("dsfs rule add whole cards").OK()
			cards(m)
			m.Sh("echo A >.ctl/text/cards; echo B >>.ctl/text/cards; printf '%-8s' C | iconv -t IBM037 >>cards").OK()
			m.Sh("{ echo D; echo €; } >.ctl/text/cards").Exits(1)
			assert.Equal(t, "A\nB\nC\n", m.Read(".ctl/text/cards"))
		})
	}
}

func TestWritersOfTextLoseNoRecord(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.Sh(`dsfs alloc d --recfm vb --bdw --codepage 037; V=.ctl/text/d
		for w in a b c; do for i in $(seq 15); do echo $w$i >>$V; done & done
		for i in $(seq 10); do sort -o $V $V; done
		wait`).OK()
	assert.Equal(t, "45\n", m.Sh("sort -u .ctl/text/d | wc -l").OK())
}

func TestTheViewHasTheCallersRights(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	stored := cards(m)
	alice := m.As(rig.Alice)
	m.Sh("chmod 755 .; chmod 600 cards").OK()
	alice.Run("cat", ".ctl/text/cards").Exits(1, "Permission denied")
	alice.Run("sh", "-c", "echo A >.ctl/text/cards").Exits(2, "Permission denied")
	m.Sh("chmod 644 cards").OK()
	assert.Equal(t, cardsText, alice.Run("cat", ".ctl/text/cards").OK())
	alice.Run("sh", "-c", "echo A >>.ctl/text/cards").Exits(2, "Permission denied")
	assert.Equal(t, stored, m.Read("cards"))
	m.Sh("chmod 6777 cards").OK()
	assert.Equal(t, "A\n777 0\n", alice.Sh("echo A >.ctl/text/cards; cat .ctl/text/cards; stat -c '%a %u' cards").OK())
}

func TestBlocksAreNoticed(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	m.AllowLog("--bdw")
	block := "\x00\x13\x00\x00" + strings.Repeat("\x00\x05\x00\x00x", 3)
	m.Write("d", strings.Repeat(block, 5))
	m.Sh("dsfs alloc d --recfm vb").Exits(0, "warning", "--bdw")
	assert.Contains(t, ls(t, m, "d")[0].Error, "'dsfs alloc --bdw'")
	m.Run("cat", ".ctl/text/d").Exits(1, "Bad message")
	m.Run("dsfs", "map", "--split", "1", "--header", "1", "d", "--", "cat").Exits(1, "--bdw")

	assert.Empty(t, m.Run("dsfs", "alloc", "d", "--bdw").Exits(0).Stderr)
	assert.EqualValues(t, 15, *ls(t, m, "d")[0].Records)
	assert.Equal(t, strings.Repeat("19\n", 5), m.Run("dsfs", "map", "--split", "1", "d", "--", "wc", "-c").OK())
	assert.Empty(t, m.Run("dsfs", "alloc", "d", "--recfm", "vb", "--bdw=false").Exits(0).Stderr)
	assert.EqualValues(t, 5, *ls(t, m, "d")[0].Records)
}

// BenchmarkTextView reads 1 GiB of 80-byte EBCDIC records as lines. Its peer is
// iconv and dd on the backing file. Each touch makes the daemon measure the view again. daemon-MiB is how much the daemon's peak memory
// grew, and x-open what the reading does to the time of another program's opens.
func BenchmarkTextView(b *testing.B) {
	m := rig.New(b)
	m.Shell = m.Within(10 * rig.Patience)
	m.Sh(`awk 'BEGIN { for (i = 0; i < 13108; i++) printf "%08d%-72s", i, "CUSTOMER " i ", 1600 MAIN STREET, POUGHKEEPSIE NY" }' | iconv -t IBM037 >seed
		for _ in $(seq 1024); do cat seed; done >cards
		dsfs alloc cards --recfm fb --lrecl 80 --codepage 037`).OK()
	before := rig.PeakRSS(b, m.Daemon().PID)
	rig.Compare(b,
		func() { m.Sh("touch cards; cat .ctl/text/cards >/dev/null").OK() },
		func() {
			m.Sh(`iconv -f IBM037 -t UTF-8 "$1" | dd conv=unblock cbs=80 bs=1M status=none >/dev/null`, m.Backing+"/cards").OK()
		})
	b.ReportMetric(rig.PeakRSS(b, m.Daemon().PID)-before, "daemon-MiB")

	// The other load is one that keeps a processor busy without the daemon.
	openBeside := func(load string) float64 {
		busy := m.StartSh("echo held; while :; do " + load + "; done")
		defer busy.Kill()
		busy.AwaitOutput("held")
		start := time.Now()
		for range 5000 {
			file, err := os.Open(m.Path("seed"))
			require.NoError(b, err)
			require.NoError(b, file.Close())
		}
		return time.Since(start).Seconds()
	}
	b.ReportMetric(openBeside("cat .ctl/text/cards >/dev/null")/openBeside(":"), "x-open")
}
