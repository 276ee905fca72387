package batch

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// ledger makes the dataset ledger, as a binary transfer from a mainframe leaves it.
func ledger(m *rig.Mount) {
	m.Write("ledger.cpy", "       01 ENTRY.\n          05 PAYEE PIC X(4).\n          05 AMOUNT PIC S9V99 COMP-3.\n")
	m.Write("ledger", "\xc1\xd5\xd5\x40\x12\x3d"+"\xc2\xd6\x6b\x40\x20\x0c"+"\xc1\xd5\xd5\x40\x40\x40")
	m.Sh("dsfs alloc ledger --codepage 037 --copybook ledger.cpy; rm ledger.cpy").OK()
	m.AllowLog("not valid for their types")
}

const ledgerCSV = "PAYEE,AMOUNT\nANN,-1.23\n\"BO,\",2.00\nANN,\n"

func TestFromABinaryTransferToAQuery(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	ledger(m)
	assert.Equal(t, "ANN|-1.23\nBO,|2.0\n",
		m.Run("sqlite3", ":memory:", ".import --csv .ctl/csv/ledger t", "select PAYEE, total(AMOUNT) from t group by 1").OK())
	assert.Contains(t, m.AwaitLog("not valid for their types"), "fields=1 first=AMOUNT record=3")
	assert.Equal(t, "-1.23\n2\nnull\n", m.Run("jq", ".AMOUNT | if . then . + 0 else . end", ".ctl/json/ledger").OK())
	assert.Regexp(t, `ledger +AMOUNT +4 +2 +packed +S9V99`, m.Run("dsfs", "ls", "--layout", "ledger").OK())

	writer := m.Hold(rig.OLD, "ledger")
	reader := m.Queue("cat", ".ctl/csv/ledger")
	writer.Release()
	assert.Equal(t, ledgerCSV, reader.Wait().OK())

	m.Sh("echo A >.ctl/csv/ledger").Exits(1, "Read-only")
	m.Sh("echo A >>.ctl/text/ledger").Exits(1)
	m.AwaitLog("its field AMOUNT is not text")
	m.Sh("touch plain; cat .ctl/json/plain").Exits(1, "Invalid argument")
	m.AwaitLog("dsfs alloc --copybook")
	assert.Equal(t, []string{"ledger"}, list(t, m.Path(".ctl/csv")))
}

func TestProgramsThatTrustASizeCopyAWholeView(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	ledger(m)
	out := rig.NewShell(t).Dir()
	m.Write("Copy.java", `import java.nio.file.*;
		class Copy { public static void main(String[] a) throws Exception { Files.copy(Path.of(a[0]), Path.of(a[1])); } }`)
	for _, script := range []string{
		"tar c -C .ctl/csv . | tar x -C $1 ./ledger", "rsync .ctl/csv/ledger $1", "java -XX:TieredStopAtLevel=1 Copy.java .ctl/csv/ledger $1/ledger",
		"node -e 'fs.copyFileSync(...process.argv.slice(1))' .ctl/csv/ledger $1/ledger",
	} {
		assert.Equal(t, ledgerCSV, m.Within(4*rig.Patience).Sh(script+"; cat $1/ledger; rm $1/ledger", out).OK(), script)
	}
	// One that cannot be read to its end is not copied in part.
	m.AllowLog("a view cannot be")
	m.Sh("printf x >>ledger; dsfs alloc raw --recfm u").OK()
	assert.NotZero(t, m.Sh("tar cf $1/t -C .ctl/csv ledger", out).Status)
	m.Sh("tar cf $1/t -C .ctl/text raw", out).Exits(2, "Invalid argument")
}

func TestALongCopybookIsKeptWithAGroup(t *testing.T) {
	t.Parallel()
	m := rig.New(t, "--allow-other")
	var book strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&book, "       05 FIELD-%X PIC 9.\n", i*2654435761)
	}
	m.Write("long.cpy", book.String())
	m.Sh("chmod 777 .").OK()
	m.As(rig.Alice).Sh(`dsfs alloc g --gdg --limit 2 --copybook long.cpy; rm long.cpy
		dsfs run --dd 'OUT:new=g(+1)' --dcb OUT:fb,2000 -- sh -c 'printf %02000d 7 >$DD_OUT'; cp -a g/G0001V00 copy`).OK()
	m.Unmount()
	m.Remount()
	assert.Equal(t, strings.Repeat("0,", 1999)+"7\n", m.Sh("tail -n 1 .ctl/csv/copy").OK())
	assert.Len(t, ls(t, m, "--layout", "g(0)")[0].Fields, 2000)
}

// bytesRead returns how much the daemon has read so far.
func bytesRead(t *testing.T, m *rig.Mount) (n int) {
	t.Helper()
	_, err := fmt.Sscanf(m.Run("cat", fmt.Sprintf("/proc/%d/io", m.Daemon().PID)).OK(), "rchar: %d", &n)
	require.NoError(t, err)
	return n
}

func TestAViewIsMeasuredOnceAndNotForAnAppend(t *testing.T) {
	t.Parallel()
	const size = 4 << 20
	m := rig.New(t)
	m.Write("d", strings.Repeat("A       ", size/8))
	m.Sh("dsfs alloc d --recfm fb --lrecl 8").OK()
	before := bytesRead(t, m)
	m.Sh("for i in 1 2 3; do echo B >>.ctl/text/d; echo C | cat >>.ctl/text/d; done").OK()
	assert.Less(t, bytesRead(t, m)-before, size)
	assert.Equal(t, fmt.Sprintln(size/4+12), m.Sh("for i in 1 2 3; do ls -l .ctl/text >/dev/null; done; stat -c %s .ctl/text/d").OK())
	assert.Less(t, bytesRead(t, m)-before, 2*size)
}

var viewMiB = flag.Int("views.mib", 1024, "how many MiB the benchmarks of the CSV and Japanese views read")

// repeated makes the dataset big from copies of the dataset seed, which has about 1 MiB.
func repeated(m *rig.Mount) {
	m.Sh("for _ in $(seq $1); do cat seed; done >big", fmt.Sprint(*viewMiB)).OK()
}

// BenchmarkCSVView reads 300-byte records as CSV. Its peer is a GnuCOBOL program
// that prints the same fields from the backing file. Each touch makes the daemon
// measure the view again. daemon-MiB is the daemon's peak memory.
func BenchmarkCSVView(b *testing.B) {
	m := rig.New(b)
	m.Shell = m.Within(30 * rig.Patience)
	testdata := rig.Source("e2e/batch/testdata")
	m.Sh(`cobc -x -O2 -I "$1" -o sales "$1/sales.cob"; DD_SALES=seed ./sales write; dsfs alloc seed big --copybook "$1/sale.cpy"
		DD_SALES=seed DD_CSV=want ./sales; tail -n +2 .ctl/csv/seed | cmp - want`, testdata).OK()
	repeated(m)
	rig.Compare(b,
		func() { m.Sh("touch big; cat .ctl/csv/big >/dev/null").OK() },
		func() { m.Env("DD_SALES="+m.Backing+"/big", "DD_CSV=/dev/null").Run("./sales").OK() })
	b.ReportMetric(rig.PeakRSS(b, m.Daemon().PID), "daemon-MiB")
}

// BenchmarkJapaneseView reads 80-byte records of code page 939 as lines, and
// measures the view each time. Its peer is iconv on the backing file.
func BenchmarkJapaneseView(b *testing.B) {
	m := rig.New(b)
	m.Shell = m.Within(30 * rig.Patience)
	m.Sh(`dsfs alloc seed big --recfm fb --lrecl 80 --codepage 939
		seq -f '%08g 山田太郎 東京都千代田区丸の内一丁目 ﾔﾏﾀﾞ ﾀﾛｳ 03-1234-5678' 13108 >.ctl/text/seed`).OK()
	repeated(m)
	rig.Compare(b,
		func() { m.Sh("touch big; cat .ctl/text/big >/dev/null").OK() },
		func() { m.Sh(`iconv -f IBM939 -t UTF-8 "$1" >/dev/null`, m.Backing+"/big").OK() })
}

// BenchmarkListViews runs ls -l on 200 views of 1 MiB each. Its peer does so on
// .ctl/peek/, which converts nothing.
func BenchmarkListViews(b *testing.B) {
	m := rig.New(b)
	m.Sh("seq 165000 >seed; mkdir d; for i in $(seq 200); do cp seed d/$i; done").OK()
	rig.Compare(b, func() { m.Run("ls", "-l", ".ctl/text/d").OK() }, func() { m.Run("ls", "-l", ".ctl/peek/d").OK() })
}
