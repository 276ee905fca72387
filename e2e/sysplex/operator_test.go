package sysplex_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
	"dsfs/internal/daemon/sysplex/etcdtest"
)

func TestRulesAndHistoryReachEveryHost(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	a.Hold(rig.OLD, "app.log")
	reader := b.Queue("cat", "app.log")
	a.Run("dsfs", "rule", "add", "exempt", "*.log").OK()
	reader.Wait().OK()
	b.Run("dsfs", "rule", "add", "whole", "out").OK()
	rig.Eventually(t, "the same rules", func() bool { return a.Read(".ctl/rules") == b.Read(".ctl/rules") })
	assert.Regexp(t, `exempt .*\nwhole .*\n$`, a.Read(".ctl/rules"))

	a.Run("dsfs", "run", "--name", "FIRST", "--", "true").OK()
	b.Run("dsfs", "run", "--name", "SECOND", "--", "true").OK()
	a.Run("dsfs", "run", "--name", "THIRD", "--", "true").OK()
	assert.Regexp(t, `(?s) FIRST on a\n.* SECOND\n.* THIRD on a\n`, b.Run("dsfs", "history").OK())
}

func TestRulesAddedOnTwoHostsAtOnceAreAllKept(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	const add = `for n in {1..10}; do dsfs rule add exempt "$1$n"; done`
	for _, adder := range []*rig.Process{a.StartSh(add, "a"), b.StartSh(add, "b")} {
		adder.Wait().OK()
	}
	for _, h := range []*host{a, b} {
		rig.Eventually(t, "twenty rules", func() bool { return strings.Count(h.Read(".ctl/rules"), "exempt") == 20 })
	}
}

func TestJobIsRestartedOnAnotherHost(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	a, b := p.join("a", longLease), p.join("b", longLease)
	const night = `dsfs run --name NIGHT --restart -- sh -ec "
		dsfs run --name FIRST -- echo first
		dsfs run --name SECOND -- $1"`
	assert.Equal(t, "first\n", a.Sh(night, "false").Exits(1).Stdout)
	assert.Equal(t, "second\n", b.Sh(night, "echo second").Exits(0).Stdout)
}

func TestReportsAnswerWhileEtcdIsStuck(t *testing.T) {
	t.Parallel()
	p := newPlex(t, etcdtest.Options{})
	for _, passthrough := range []string{"auto", "off"} {
		h := p.joinWith(passthrough, longLease, rig.Options{Flags: []string{"--passthrough", passthrough}})
		h.AllowLog("etcd")
		h.Write("other", "")
		holder, reader, closer := h.Hold(rig.OLD, "f"), h.Queue("cat", "f"), h.Hold(rig.OLD, "closed")
		h.Cut()
		opener, remover := h.Start("cat", "other"), h.Start("rm", "-f", "closed")
		_ = closer.Stdin.Close()
		text := h.Sh("cat .ctl/{status,metrics,locks,contention,rules}; dsfs history; dsfs why f").OK()
		assert.Contains(t, text, "(cat f) has waited")
		assert.Contains(t, text, "leases_lost: 0", "the answer must not have waited for the lease to end")
		h.Mend()
		holder.Release()
		for _, p := range []*rig.Process{reader, opener, remover} {
			p.Wait().OK()
		}
	}
}
