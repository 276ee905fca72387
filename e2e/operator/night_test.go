package operator_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/common/report"
)

// night runs a service with a live log, a database with two users, a program that
// reopens its own file, and an import of a file that is still being uploaded. It
// returns what the import read. meet returns once the import has met the upload.
func night(t *testing.T, m *rig.Mount, date string, meet func(importer *rig.Process)) string {
	t.Helper()
	service := m.StartSh(`exec >>app.log; echo started; echo ready >&2; cat`)
	service.AwaitOutput("ready")
	assert.Equal(t, "started\n", m.Sh("cat app.log; mv app.log app.log-$1", date).OK())
	service.Release()

	shop := m.Start("python3", "-uc", `import sqlite3, sys
db = sqlite3.connect("shop.db"); db.executescript("pragma journal_mode=wal; create table if not exists t(n)"); print("ready"); sys.stdin.read()`)
	shop.AwaitOutput("ready")
	m.Run("sqlite3", "shop.db", "insert into t values (1)").OK()
	shop.Release()

	// It polls for its thread, so no wait of its own can be proven.
	m.Run("python3", "-c", `import sys, threading, time
f = open(sys.argv[1], "w"); t = threading.Thread(target=lambda: open(f.name).read()); t.start()
while t.is_alive(): time.sleep(.01)`, "scratch"+date).OK()

	feed := "in/feed-" + date + ".csv"
	client := m.Start("python3", "-uc", sftpClient, feed)
	client.AwaitOutput("half")
	importer := m.Start("cat", feed)
	meet(importer)
	client.Proceed()
	client.Wait().OK()
	return importer.Wait().OK()
}

// sftpClient uploads a file to a real sftp-server, and pauses half way.
const sftpClient = `import struct, subprocess, sys
server = subprocess.Popen("/usr/lib/openssh/sftp-server", stdin=-1, stdout=-1)
def text(b): return struct.pack(">I", len(b)) + b
def call(kind, body):
    server.stdin.write(text(struct.pack(">BI", kind, 3) + body)); server.stdin.flush()
    return server.stdout.read(*struct.unpack(">I", server.stdout.read(4)))[5:]
INIT, OPEN, CLOSE, WRITE, CREATE = 1, 3, 4, 6, 0x1a
call(INIT, b"")
handle = call(OPEN, text(sys.argv[1].encode()) + struct.pack(">II", CREATE, 0))
call(WRITE, handle + struct.pack(">Q", 0) + text(b"one\n")); print("half"); input()
call(WRITE, handle + struct.pack(">Q", 4) + text(b"two\n")); call(CLOSE, handle)
server.stdin.close(); server.wait()`

func TestObserveThenAdviseThenWait(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		m.Run("mkdir", "in").OK()
		assert.Contains(t, m.Run("dsfs", "advise").OK(), "no rule is needed")
		assert.Equal(t, "one\n", night(t, m, "20300101", func(importer *rig.Process) { importer.Wait() }), "observe protects nothing")
		assert.Contains(t, m.Read(".ctl/metrics"), "dsfs_waits_total 0\n")

		review := func() (causes map[string]bool) {
			var r report.Review
			require.NoError(t, json.Unmarshal([]byte(m.Run("dsfs", "advise", "--json").OK()), &r))
			causes = map[string]bool{}
			for _, f := range r.Findings {
				causes[string(f.Cause)] = f.InForce
			}
			return causes
		}
		text := m.Run("dsfs", "advise").OK()
		assert.Equal(t, map[string]bool{"live-log": false, "database": false, "own-hold": false, "half-written": false}, review(), text)
		assert.Contains(t, text, "dsfs rule add upload 'in/feed-[0-9]*.csv'")

		m.Sh(`dsfs advise | grep '^ *dsfs ' | bash -e`).OK()
		assert.Equal(t, "wait", m.Status()["on_contention"])
		assert.Equal(t, "one\ntwo\n", night(t, m, "20300102", func(importer *rig.Process) { m.AwaitWaiting(importer) }))
		assert.Equal(t, map[string]bool{"live-log": true, "database": true, "own-hold": true, "half-written": true}, review())
	}, "--on-contention", "observe")
}
