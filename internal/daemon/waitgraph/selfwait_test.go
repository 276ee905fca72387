package waitgraph

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"dsfs/internal/common/proc"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line can override.
	_ = flag.Set("rapid.seed", "1964")
	_ = flag.Set("rapid.checks", "5000")
	os.Exit(m.Run())
}

func catching(signals ...unix.Signal) (mask uint64) {
	for _, s := range signals {
		mask |= 1 << (s - 1)
	}
	return mask
}

// In each case process 10 holds f, and its child 20 waits for that.
func TestExamine(t *testing.T) {
	const waits, admitted, deadlock = "waits", "admitted", "deadlock"
	threads := func(w *world, executable string, others ...proc.Sleep) {
		p := w.of(10)
		p.Executable = executable
		for i, s := range others {
			p.Threads, w.sleeps[11+i] = append(p.Threads, 11+i), s
		}
	}
	golang := func(w *world, monitorSleeps time.Duration) {
		threads(w, "", proc.Sleep{Kind: proc.OnFutex, MayWake: true, Timeout: monitorSleeps})
		w.of(10).Caught = catching(unix.SIGURG)
	}
	timed := func(name string, futex uint64) proc.Sleep {
		return proc.Sleep{Name: name, Kind: proc.OnFutex, MayWake: true, Futex: futex}
	}
	jvm := func(w *world, later ...proc.Sleep) {
		own := []proc.Sleep{onFutex, timed("VM Thread", 20), timed("C2 CompilerThre", 100), timed("VM Periodic Tas", 40), timed("Common-Cleaner", 60)}
		threads(w, "java", append(own, later...)...)
	}
	onFlock := func(inode uint64) proc.Sleep { return proc.Sleep{Kind: proc.InOtherCall, MayWake: true, Flock: inode} }
	flock := func(inode uint64) []proc.Channel { return []proc.Channel{{Kind: proc.Flock, ID: inode}} }
	for name, c := range map[string]struct {
		holder proc.Sleep
		more   func(*world)
		want   string
	}{
		"waits for the child":             {onChild(20), nil, admitted},
		"waits for any child":             {anyChild, nil, admitted},
		"computes":                        {running, nil, waits},
		"sleeps":                          {onTimer, nil, waits},
		"is stuck by itself":              {onFutex, nil, waits},
		"has run during the look":         {onChild(20), func(w *world) { w.restless[10] = true }, waits},
		"has another child":               {anyChild, func(w *world) { w.spawn(30, 10, 1) }, waits},
		"ignores another child":           {onChild(20), func(w *world) { w.spawn(30, 10, 1) }, admitted},
		"hears of another child":          {onChild(20), func(w *world) { w.spawn(30, 10, 1); w.of(10).Caught = catching(unix.SIGCHLD) }, waits},
		"has a busy thread":               {onChild(20), func(w *world) { threads(w, "", running) }, waits},
		"has an idle thread":              {onChild(20), func(w *world) { threads(w, "", onFutex) }, admitted},
		"may have an alarm":               {onChild(20), func(w *world) { w.of(10).Caught = catching(unix.SIGALRM) }, waits},
		"blocks its alarm":                {proc.Sleep{Kind: proc.InOtherCall, AnyChild: true, Blocked: alarm}, func(w *world) { w.of(10).Caught = alarm }, admitted},
		"has a timer":                     {onChild(20), func(w *world) { w.of(10).HasTimers = true }, waits},
		"reads the child's pipe":          {onPipes(1), func(w *world) { w.of(20).channels = []proc.Channel{writeEnd(1)} }, admitted},
		"reads an unseen process":         {onPipes(1), nil, waits},
		"polls a stranger as well":        {onPipes(1, 2), func(w *world) { w.of(20).channels, w.of(90).channels = onPipes(1).Channels, onPipes(2).Channels }, waits},
		"shares its descriptor":           {onChild(20), func(w *world) { w.spawn(30, 10, 1); w.give(30, 9, w.of(10).holds[9]) }, waits},
		"has an orphaned heir":            {onChild(20), func(w *world) { w.give(90, 9, w.of(10).holds[9]) }, waits},
		"has an unreadable child":         {onChild(20), func(w *world) { w.spawn(30, 10, 1).closed = true }, waits},
		"is timeout(1)":                   {onChild(20), func(w *world) { w.of(10).HasTimers, w.of(10).Executable = true, "timeout" }, admitted},
		"has a dormant thread":            {onChild(20), func(w *world) { threads(w, "", dormant) }, waits},
		"is a JVM at rest":                {onChild(20), func(w *world) { jvm(w) }, admitted},
		"is a JVM whose clock runs":       {onChild(20), func(w *world) { jvm(w); w.restless[14] = true }, admitted},
		"is a JVM that collects":          {onChild(20), func(w *world) { jvm(w); w.sleeps[12] = running }, waits},
		"is a JVM with one more compiler": {onChild(20), func(w *world) { jvm(w, timed("C2 CompilerThre", 104)) }, admitted},
		"is a JVM with an idle reaper":    {onChild(20), func(w *world) { jvm(w, timed("process reaper", 8)); w.stacks = map[int]uint64{16: 100 << 10} }, admitted},
		"names a thread like a reaper":    {onChild(20), func(w *world) { jvm(w, timed("process reaper", 8)); w.stacks = map[int]uint64{16: 1 << 20} }, waits},
		"names a thread like a compiler":  {onChild(20), func(w *world) { jvm(w, timed("C2 CompilerThre", 8)) }, waits},
		"names a thread like the cleaner": {onChild(20), func(w *world) { jvm(w, timed("Common-Cleaner", 8)) }, waits},
		"is Go at rest":                   {onFutex, func(w *world) { golang(w, time.Minute) }, waits},
		"is Go, and waits for the child":  {onChild(20), func(w *world) { golang(w, time.Minute) }, admitted},
		"is Go with a timer":              {onChild(20), func(w *world) { golang(w, time.Second) }, waits},
		"sleeps a minute, and is not Go":  {onChild(20), func(w *world) { golang(w, time.Minute); w.of(10).Caught = 0 }, waits},
		"wants the child's flock":         {onFlock(1), func(w *world) { w.of(20).channels = flock(1) }, admitted},
		"wants a stranger's flock":        {onFlock(1), func(w *world) { w.of(90).channels = flock(1) }, waits},
		"wants another file's flock":      {onFlock(2), func(w *world) { w.of(20).channels = flock(2) }, waits},
		"waits for the child's file": {running, func(w *world) {
			w.open(20, 9, "g", old)
			w.ask(10, Open, "g", old)
		}, deadlock},
	} {
		t.Run(name, func(t *testing.T) {
			w := family(1)
			w.open(10, 9, "f", old)
			w.sleeps[10] = c.holder
			if c.more != nil {
				c.more(w)
			}
			waiter := w.ask(20, Open, "f", shr)
			found, got := w.Examine(w, waiter), waits
			if len(found.Holds) > 0 {
				got = admitted
			} else if found.Waiter != nil {
				got = deadlock
			}
			assert.Equal(t, c.want, got)
		})
	}
}

// An unseen is a look that may not inspect one process.
type unseen struct {
	*world
	pid int
}

func (u unseen) Alive(id proc.ID) bool { return id.PID != u.pid && u.world.Alive(id) }

func (u unseen) Users(c proc.Channel) []int {
	return slices.DeleteFunc(u.world.Users(c), func(pid int) bool { return pid == u.pid })
}

func TestOwnReadIsNotTakenForThatOfAnUnseenStranger(t *testing.T) {
	for name, keeper := range map[string]int{"the opener": 90, "its heir": 80} {
		w := family(1)
		w.spawn(80, 0, 1)
		if theirs := w.open(90, 9, "f", shr); keeper == 80 {
			w.give(80, 9, theirs)
			delete(w.processes, 90)
		}
		own := w.open(10, 9, "f", shr)
		assert.Nil(t, w.Examine(unseen{w, keeper}, w.ask(10, Open, "f", old, own.Token)).Waiter, name)
	}
}

func TestNodeIsStalledByItsMainThreadOrItsWholePool(t *testing.T) {
	for name, c := range map[string]struct {
		waiting []int
		want    string
	}{
		"main thread":              {[]int{10}, "proven"},
		"part of the pool":         {[]int{12, 13, 14}, "waits"},
		"the pool":                 {[]int{12, 13, 14, 15}, "starves"},
		"part of an enlarged pool": {[]int{12, 13, 14, 16}, "waits"},
	} {
		w := newWorld()
		w.spawn(10, 0, 7).Executable = "node"
		for tid := 11; tid < 17; tid++ {
			w.sleeps[tid] = onFutex
		}
		w.open(12, 9, "f", old)
		var waiter *Request
		for _, tid := range c.waiting {
			waiter = w.ask(tid, Open, "f", shr)
		}
		assert.Equal(t, c.want, verdict(w.Examine(w, waiter)), name)
	}
}

// A look that reads a process's descriptors, and only then sees it asleep.
type lateLook struct {
	*world
	meanwhile func()
}

func (l *lateLook) Refresh() bool {
	outdated := l.meanwhile != nil
	if outdated {
		l.meanwhile()
	}
	l.meanwhile = nil
	return outdated
}

func TestProofAllowsForWhatWasDoneJustBeforeTheSleep(t *testing.T) {
	for name, meanwhile := range map[string]func(*world){
		"the holder closes the file": func(w *world) { w.of(10).opens = nil },
		"the pipe gets a new writer": func(w *world) { w.spawn(30, 0, 1).channels = w.of(20).channels },
	} {
		w := family(1)
		w.open(10, 9, "f", old)
		w.sleeps[10], w.of(20).channels = onPipes(1), onPipes(1).Channels
		waiter := w.ask(20, Open, "f", shr)
		require.NotNil(t, w.Examine(w, waiter).Waiter)
		assert.Nil(t, w.Examine(&lateLook{w, func() { meanwhile(w) }}, waiter).Waiter, name)
	}
}

func TestRuntimeIsKnownByItsWholeName(t *testing.T) {
	for executable, want := range map[string]string{
		"node": "node", "node-22": "node", "node (deleted)": "node", "ruby3.1": "ruby", "node_agent": "", "javelin": "",
	} {
		assert.Equal(t, want, RuntimeOf(proc.Program{Executable: executable}).Name, executable)
	}
}

var dormant = proc.Sleep{Kind: proc.InOtherCall, MayWake: true, Timeout: time.Hour}

// In each case a thread of process 10 opens f and then waits for it. Its other thread sleeps.
func TestThreadThatReopensItsFile(t *testing.T) {
	napping := proc.Sleep{Kind: proc.InOtherCall, MayWake: true, Timeout: time.Minute}
	monitor := proc.Sleep{Kind: proc.OnFutex, MayWake: true, Timeout: time.Minute}
	for name, c := range map[string]struct {
		program string
		tid     int
		other   proc.Sleep
		want    string
	}{
		"main beside an idle thread":   {"python3", 10, onFutex, "proven"},
		"main beside a dormant thread": {"python3", 10, dormant, "probable"},
		"main beside a worker's nap":   {"python3", 10, napping, "waits"},
		"main beside a busy thread":    {"python3", 10, running, "waits"},
		"main beside an unknown sleep": {"python3", 10, onTimer, "waits"},
		"worker beside an idle main":   {"python3", 11, onFutex, "starves"},
		"worker beside a dormant main": {"python3", 11, dormant, "waits"},
		"the JVM's main":               {"java", 11, onFutex, "proven"},
		"goroutine":                    {"go", 10, monitor, "proven"},
		"goroutine beside a timer":     {"go", 10, dormant, "waits"},
		"program that only seems Go":   {"go", 11, onFutex, "starves"},
	} {
		w := family(2)
		w.of(10).Executable = c.program
		if c.program == "go" {
			w.of(10).Caught = catching(unix.SIGURG)
		}
		w.sleeps[10], w.sleeps[11] = c.other, c.other
		w.open(c.tid, 9, "f", old)
		assert.Equal(t, c.want, verdict(w.Examine(w, w.ask(c.tid, Open, "f", shr))), name)
	}
}

func TestThreadThatIsYoungerThanTheOpenIsNeverDormant(t *testing.T) {
	w := family(2)
	w.open(10, 9, "f", old)
	w.of(10).Threads = append(w.of(10).Threads, 12)
	w.sleeps[11], w.sleeps[12] = dormant, dormant
	assert.Equal(t, "waits", verdict(w.Examine(w, w.ask(10, Open, "f", shr))))
}

func verdict(f Finding) string {
	switch {
	case f.Waiter == nil:
		return "waits"
	case f.Misplaced:
		return "misplaced"
	case f.Starves:
		return "starves"
	case f.Probable:
		return "probable"
	case len(f.Holds) > 0:
		return "proven"
	}
	return "deadlock"
}

func TestProvenCycleThroughAQueueMovesTheWaiter(t *testing.T) {
	w := family(1)
	w.open(10, 9, "f", shr)
	writer := w.ask(90, Open, "f", old)
	w.sleeps[10] = onChild(20)
	reader := w.ask(20, Open, "f", shr)
	found := w.Examine(w, writer)
	assert.Equal(t, "misplaced", verdict(found))
	assert.Same(t, reader, found.Waiter)
}

func TestHoldOfAMappingLeadsToWhoeverMapsTheFile(t *testing.T) {
	w := family(1)
	w.Update(w.open(90, 9, "f", shr), func(s *State) { s.Runs = true })
	delete(w.processes, 90)
	w.of(10).mapped[w.inodes["f"]] = true
	assert.Equal(t, "proven", verdict(w.Examine(w, w.ask(10, Open, "f", old))))
}

func TestOnlyOneFindingOfACycleIsActedOn(t *testing.T) {
	w := family(2)
	w.open(10, 8, "f", old)
	w.open(11, 9, "g", old)
	a, b := w.ask(10, Open, "g", old), w.ask(11, Open, "f", old)
	first, second := w.Examine(w, a), w.Examine(w, b)
	require.True(t, w.Claim(first))
	assert.False(t, w.Claim(second))
	w.Unclaim(first)
	assert.False(t, w.Claim(second))
	assert.True(t, w.Claim(w.Examine(w, b)), "a later look counts")
}

// A model is a random world, in which one file is held and some threads wait for it.
type model struct {
	*world
	holders []int
	waiters map[int]*Request
}

func drawModel(t *rapid.T) model {
	m := model{world: newWorld(), waiters: map[int]*Request{}}
	pipe := rapid.Uint64Range(1, 3)
	rarely := func(label string) bool { return rapid.IntRange(0, 7).Draw(t, label) == 7 }
	var tids []int
	for i := range rapid.IntRange(1, 5).Draw(t, "processes") {
		p := m.spawn(10*(i+1), 10*rapid.IntRange(0, i).Draw(t, "parent"), rapid.IntRange(1, 2).Draw(t, "threads"))
		p.channels, p.HasTimers = onPipes(rapid.SliceOfN(pipe, 0, 2).Draw(t, "writes to")...).Channels, rarely("timer")
		tids = append(tids, p.Threads...)
	}
	opener := rapid.SampledFrom(tids).Draw(t, "opener")
	hold := m.open(opener, 9, "f", old)
	m.holders = []int{m.of(opener).PID}
	for _, child := range m.Children(m.holders[0]) {
		if rarely("inherits") {
			m.give(child, 9, hold)
			m.holders = append(m.holders, child)
		}
	}
	for _, tid := range tids {
		choices := []proc.Sleep{onFutex, onPipes(rapid.SliceOfN(pipe, 1, 2).Draw(t, "reads")...), onTimer}
		for _, child := range m.Children(m.of(tid).PID) {
			choices = append(choices, onChild(child), anyChild)
		}
		m.sleeps[tid] = rapid.SampledFrom(choices).Draw(t, "sleep")
		if rapid.IntRange(0, 2).Draw(t, "waits") == 0 {
			m.waiters[tid] = m.ask(tid, Open, "f", shr)
		}
	}
	return m
}

// holdersMove runs the world forward from those that can move by themselves, and
// from one waiter as if it were let in. It reports whether a holder ever moves.
func (m model) holdersMove(letIn int) bool {
	moves := map[int]bool{letIn / 10 * 10: true}
	anyMoves := func(pids []int) bool { return slices.ContainsFunc(pids, func(pid int) bool { return moves[pid] }) }
	for range len(m.processes) {
		for tid, s := range m.sleeps {
			p := m.of(tid)
			if m.waiters[tid] != nil {
				continue
			}
			wakes := s.MayWake || p.HasTimers || anyMoves(s.Processes) || s.AnyChild && anyMoves(m.Children(p.PID))
			for _, c := range s.Channels {
				wakes = wakes || len(m.Users(c)) == 0 || anyMoves(m.Users(c))
			}
			moves[p.PID] = moves[p.PID] || wakes
		}
	}
	return anyMoves(m.holders)
}

// A waiter is admitted exactly if no holder could ever move without it, and one could with it.
func TestAdmitsOnlyWhatCouldNeverEnd(t *testing.T) {
	outcomes := map[bool]int{}
	rapid.Check(t, func(t *rapid.T) {
		m := drawModel(t)
		var waiters, deserving []*Request
		for tid, r := range m.waiters {
			waiters = append(waiters, r)
			if !m.holdersMove(0) && m.holdersMove(tid) {
				deserving = append(deserving, r)
			}
		}
		found := m.Examine(m, waiters...)
		outcomes[found.Waiter != nil]++
		if found.Probable { // its own alarm does not keep the opener's main thread waiting
			require.Equal(t, m.holders[0], found.Waiter.Thread.TID)
			m.of(m.holders[0]).HasTimers = false
			require.False(t, m.holdersMove(0))
			return
		}
		if len(deserving) == 0 {
			require.Nil(t, found.Waiter)
			return
		}
		require.Contains(t, deserving, found.Waiter)
		require.Len(t, found.Holds, 1)
	})
	assert.Greater(t, min(outcomes[true], outcomes[false]), 100, "the model is on both sides of the border")
}
