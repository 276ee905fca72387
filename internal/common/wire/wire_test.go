package wire_test

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/registry/registrytest"
)

func TestMain(m *testing.M) { registrytest.Main(m, nil) }

func TestAClientReachesARunnerThroughTheRegistry(t *testing.T) {
	m := registrytest.Mount(t)
	_, _, err := wire.Dial(m, wire.Hello{Verb: wire.Use, Queue: "q"})
	require.ErrorIs(t, err, syscall.ENOENT)
	link, _, err := wire.Dial(m, wire.Hello{Verb: wire.Register, Queue: "q"})
	require.NoError(t, err)
	defer link.Close()
	sent := wire.Request{Op: wire.Add, Batch: &wire.Batch{Items: []wire.Item{{Input: "not\xffUTF-8\n"}}}}
	go func() {
		if client, _, err := wire.Dial(m, wire.Hello{Verb: wire.Use, Queue: "q"}); assert.NoError(t, err) {
			defer client.Close()
			assert.NoError(t, wire.Send(client, sent))
		}
	}()
	signal, err := wire.Receive[wire.Signal](link.Reader)
	require.NoError(t, err)
	conn, _, err := wire.Dial(m, wire.Hello{Verb: wire.Accept, Queue: "q", Call: signal.Call})
	require.NoError(t, err)
	defer conn.Close()
	received, err := wire.Receive[wire.Request](conn.Reader)
	require.NoError(t, err)
	assert.Equal(t, sent, received)
}

func TestAStateClientGoesOnAfterARefusal(t *testing.T) {
	c := wire.StateClient{Mount: registrytest.Mount(t)}
	_, err := c.Ask(wire.StateRequest{Op: wire.ForgetShare, Share: "s"})
	require.ErrorContains(t, err, "no share called s")
	value, err := c.Ask(wire.StateRequest{Op: wire.JoinShare, Share: "s", Value: "definition"})
	require.NoError(t, err)
	assert.Equal(t, "definition", value)
}

func TestAnItemHoldsItsOutputItsClaimAndItsGenerations(t *testing.T) {
	assert.False(t, wire.Item{Input: "/elsewhere"}.Holds())
	recipe := &wire.Recipe{Command: wire.Texts([]string{"cat", "{}"}), Template: true}
	spec := wire.Item{Number: 3, Input: "in", SHR: []ctl.Text{"in"}, Output: "out", Claim: "c"}.JobSpecIn("q", recipe)
	assert.Equal(t, ctl.JobSpec{
		Name: "q/3", Command: "cat in", SHR: []ctl.Text{"in"}, OLD: []ctl.Text{"out"}, Deferred: true,
		Enqueue: &ctl.Named{Scope: "systems", QName: "DSFSMAP", RName: "c"},
	}, spec)

	item := wire.Item{Output: "g", NewGeneration: &ctl.Ref{Dataset: "g", Generation: new(1)}, OldGeneration: &ctl.Ref{Dataset: "g", Generation: new(0)}}
	assert.Len(t, item.JobSpec().DDs, 2)
	assert.Empty(t, item.JobSpec().OLD)
	item = item.Granted("/m", []ctl.Text{"g/G0002V00", "g/G0001V00"})
	assert.Equal(t, []ctl.Text{"/m/g/G0001V00", "g/G0002V00"}, []ctl.Text{item.Input, item.Output})
}

func TestARecipeKeepsItsWordsAndPathsAsTheyAre(t *testing.T) {
	recipe := wire.Recipe{Dir: "/d", Command: []ctl.Text{"{}"}}
	assert.Equal(t, []string{"{}"}, recipe.Args(template.Values{Input: "x"}), "it is no template")
	assert.Equal(t, []string{"/d/link/../f", "/f"}, []string{recipe.Path("link/../f"), recipe.Path("/f")})
	assert.Equal(t, `a "b c"`, wire.CommandLine([]string{"a", "b c"}))
	assert.Equal(t, []ctl.Text{"a", "\xff"}, wire.ArgsOf([]string{"a", "\xff"}).Encoded)
}

func TestStatusHasTheSameKeysAsTextAndAsJSON(t *testing.T) {
	status := wire.Status{Problems: []string{"two\nlines"}}
	data, err := json.Marshal(status)
	require.NoError(t, err)
	var fields map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(data, &fields))
	for key := range fields {
		assert.Contains(t, "\n"+status.Text(), "\n"+strings.Replace(key, "problems", "problem", 1)+": ")
	}
	assert.Equal(t, len(fields), strings.Count(status.Text(), "\n"))
}

func TestANameCannotBeAPathOrAFlag(t *testing.T) {
	require.NoError(t, wire.CheckName("night-2.a_b"))
	for _, name := range []string{"", "..", "-x", "a/b", "a b", strings.Repeat("x", 65)} {
		assert.Error(t, wire.CheckName(name), name)
	}
}
