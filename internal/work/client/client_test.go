package client

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/registry/registrytest"
	"dsfs/internal/work/runner"
	"dsfs/internal/work/worker"
)

func TestMain(m *testing.M) {
	registrytest.Main(m, map[string]func() error{worker.Command: worker.Serve})
}

func newQueue(t *testing.T) Queue {
	t.Helper()
	m := registrytest.Mount(t)
	r, err := runner.Start(wire.Config{Mount: ctl.Text(m.Root), Workers: 1, Category: "db"}, nil)
	require.NoError(t, err)
	t.Cleanup(func() { r.Abandon("the test is over") })
	return Queue{m, r.Name}
}

func recipeOf(t *testing.T, command ...string) wire.Recipe {
	t.Helper()
	recipe, err := NewRecipe(command)
	require.NoError(t, err)
	return recipe
}

func collect(q Queue, op wire.Op) (string, error) {
	var b strings.Builder
	err := q.Collect(op, new(time.Minute), &Printer{Prefix: "wait", Stdout: &b, Stderr: &b})
	return b.String(), err
}

func TestEachEntryOfAListBecomesAnItem(t *testing.T) {
	q, list := newQueue(t), &InputList{Path: filepath.Join(t.TempDir(), "list")}
	require.NoError(t, os.WriteFile(list.Path, []byte("\xef\xbb\xbfa.txt\r\n\r\nb c"), 0o644))
	require.NoError(t, q.Add(recipeOf(t, "echo", "{{}}"), Holds{}, list))
	require.NoError(t, q.Add(recipeOf(t, "echo", "{#}{.}"), Holds{}, list))
	printed, err := collect(q, wire.Wait)
	require.NoError(t, err)
	assert.Equal(t, "{} a.txt\n{} b c\n3a\n4b c\n", printed)

	require.ErrorContains(t, q.Add(recipeOf(t, "true"), Holds{OLD: []string{"{#}"}}, list), "before it has a number")
	assert.ErrorContains(t, q.Add(recipeOf(t, "true"), Holds{SHR: []string{"/{}"}}, list), "outside the dsfs mount")
}

func TestFailuresOfItemsAndCallbacksAreNamedAndCounted(t *testing.T) {
	q := newQueue(t)
	failing, called := recipeOf(t, "sh", "-c", "printf oops >&2; exit 3"), recipeOf(t, "sh", "-c", `echo 42 >"$DSFS_RESULT"`, "label")
	failing.Retries, called.Then = 1, `echo $DSFS_ITEM $DSFS_EXIT $4 $(cat "$DSFS_RESULT"); exit 9`
	require.NoError(t, q.Add(failing, Holds{}, nil))
	require.NoError(t, q.Add(called, Holds{}, nil))
	printed, err := collect(q, wire.Wait)
	require.EqualError(t, err, "2 of 2 items failed")
	assert.Regexp(t, `^oops\nwait: item 1 \(sh -c .*\) failed 2 times: exit status 3\n2 0 label 42\nwait: item 2 .* its --then failed: exit status 9\n$`, printed)
	_, err = collect(q, wire.WaitOne)
	assert.Error(t, err, "none is left")
}

func TestAQueueIsDescribedAndPassedOn(t *testing.T) {
	q := newQueue(t)
	category, err := Category(q.Mount, "db", new(3))
	require.NoError(t, err)
	assert.Equal(t, &wire.Category{Name: "db", MaxWorkers: 3, Queues: []string{q.Name}}, category)
	token, err := q.Detach(time.Hour)
	require.NoError(t, err)
	status, err := q.Status()
	require.NoError(t, err)
	assert.True(t, status.Detached)

	owner, err := Owner(os.Getppid())
	require.NoError(t, err)
	name, err := Attach(q.Mount, token+"\n", owner)
	require.NoError(t, err)
	assert.Equal(t, q.Name, name)
	_, err = Attach(q.Mount, "nonsense", proc.ID{})
	require.ErrorContains(t, err, "not a valid token")
	_, err = Queue{q.Mount, "other"}.Status()
	assert.ErrorContains(t, err, "there is no queue other")
}

func TestJSONHasAnyOutputExactly(t *testing.T) {
	long := strings.Repeat("é€", 300_000)
	var line strings.Builder
	report := wire.Report{Item: 1, Result: 2, Stdout: int64(len(long)), Stderr: 2}
	require.NoError(t, (&Printer{JSON: true, Stdout: &line, Stderr: io.Discard}).Print(report, strings.NewReader("\"\n"+long+"a\xff")))
	var item struct {
		Item           int
		Result, Stdout string
		ExactStdout    []byte `json:"stdout_base64"`
		ExactStderr    []byte `json:"stderr_base64"`
	}
	require.NoError(t, json.Unmarshal([]byte(line.String()), &item))
	assert.Equal(t, "\"\n", item.Result)
	assert.Zero(t, strings.Compare(long, item.Stdout))
	assert.Nil(t, item.ExactStdout)
	assert.Equal(t, "a\xff", string(item.ExactStderr))
}
