// Package selfwait_test checks, with real programs, that none hangs on its own
// hold, and that none is let past a holder that is merely slow.
package selfwait_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// chance is how long a test gives the daemon to admit a waiter wrongly. It looks at a
// new waiter after 20 ms, and then at least ten times a second.
const chance = 600 * time.Millisecond

// python returns the command for a Python program.
func python(program string) []string {
	return []string{"python3", "-ISuc", "import os, subprocess, sys, threading, time\n" + program}
}

// selfWaits returns how many self-waits the mount has admitted on some evidence,
// or on any if that is empty.
func selfWaits(tb testing.TB, m *rig.Mount, evidence string) (total int) {
	tb.Helper()
	for line := range strings.Lines(m.Read(".ctl/metrics")) {
		if strings.HasPrefix(line, `dsfs_self_waits_total{evidence="`+evidence) {
			n, err := strconv.Atoi(strings.Fields(line)[1])
			require.NoError(tb, err)
			total += n
		}
	}
	return total
}

// java returns a script that runs the body of a main method, from outside the mount.
func java(body string) string {
	return `cat >$SCRATCH/Main.java <<'END'
import java.io.*; import java.nio.file.*; import java.util.concurrent.*;
public class Main { public static void main(String[] args) throws Exception { ` + body + ` } }
END
java -Xshare:auto -XX:TieredStopAtLevel=1 $SCRATCH/Main.java`
}

// golang is java for Go, given the imports and the body of main.
func golang(imports, body string) string {
	return `cat >$SCRATCH/main.go <<'END'
package main
import (` + imports + `)
func main() { ` + body + ` }
END
(cd $SCRATCH; go build -o main main.go); $SCRATCH/main`
}

// c is java for a whole C program.
func c(program string) string {
	return `gcc -x c -include stdio.h -include pthread.h -pthread -o $SCRATCH/main - <<'END'
` + program + `
END
$SCRATCH/main`
}
