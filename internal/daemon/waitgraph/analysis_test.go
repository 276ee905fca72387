package waitgraph

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"dsfs/enq"
	"dsfs/internal/common/proc"
)

const shr, old = enq.Shared, enq.Exclusive

// Process 10 is the parent of 20, and 90 is a stranger. Tokens count from 1.
func family(threads int) *world {
	w := newWorld()
	w.spawn(10, 0, threads)
	w.spawn(20, 10, threads)
	w.spawn(90, 0, 1)
	return w
}

func tokens(requests []*Request) (all []enq.Token) {
	for _, r := range requests {
		all = append(all, r.Token)
	}
	return all
}

func TestAnalysis(t *testing.T) {
	type set = []enq.Token
	for name, c := range map[string]struct {
		threads                            int
		request                            func(*world) *Request
		inside, certain, private, reopened set
		unsure, impatient, misplaced       bool
	}{
		"stranger": {threads: 1, request: func(w *world) *Request {
			w.open(10, 9, "f", old)
			return w.ask(90, Open, "f", shr)
		}},
		"child without the descriptor": {threads: 1, request: func(w *world) *Request {
			w.open(10, 9, "f", old)
			return w.ask(20, Open, "f", shr)
		}},
		"child with the descriptor": {threads: 1, inside: set{"1"}, certain: set{"1"}, request: func(w *world) *Request {
			w.give(20, 9, w.open(10, 9, "f", old))
			return w.ask(20, Open, "f", shr)
		}},
		"threaded child with the descriptor": {threads: 2, inside: set{"1"}, request: func(w *world) *Request {
			w.give(20, 9, w.open(10, 9, "f", old))
			return w.ask(21, Open, "f", shr)
		}},
		"single thread with another file open": {threads: 1, certain: set{"2"}, request: func(w *world) *Request {
			w.open(90, 9, "f", old)
			w.open(10, 9, "g", shr)
			return w.ask(10, Open, "f", shr)
		}},
		"single thread with only a mapping": {threads: 1, inside: set{"1"}, certain: set{"1"}, request: func(w *world) *Request {
			w.open(10, 9, "f", old)
			w.of(10).opens, w.of(10).mapped[w.inodes["f"]] = nil, true
			return w.ask(10, Open, "f", shr)
		}},
		"another thread": {threads: 2, request: func(w *world) *Request {
			w.open(10, 9, "f", old)
			return w.ask(11, Open, "f", shr)
		}},
		"the same thread among others": {threads: 2, reopened: set{"1"}, request: func(w *world) *Request {
			w.open(11, 9, "f", old)
			return w.ask(11, Open, "f", shr)
		}},
		"the same thread after an exec": {threads: 2, inside: set{"1"}, request: func(w *world) *Request {
			w.open(10, 9, "f", old)
			w.of(10).image++
			return w.ask(10, Open, "f", shr)
		}},
		"the same thread after its close": {threads: 2, request: func(w *world) *Request {
			w.Update(w.open(11, 9, "f", old), func(s *State) { s.Closing = true })
			return w.ask(11, Open, "f", shr)
		}},
		"another thread's rename": {threads: 2, inside: set{"1"}, request: func(w *world) *Request {
			w.open(10, 9, "f", old)
			return w.ask(11, FileCall, "f", old)
		}},
		"child at a private file": {threads: 2, private: set{"1"}, request: func(w *world) *Request {
			w.Update(w.open(10, 9, "f", old), func(s *State) { s.Private = true })
			return w.ask(20, Open, "f", shr)
		}},
		"parent at a private file": {threads: 2, request: func(w *world) *Request {
			w.Update(w.open(20, 9, "f", old), func(s *State) { s.Private = true })
			return w.ask(10, Open, "f", shr)
		}},
		"member of a job on the directory": {threads: 2, inside: set{"1"}, certain: set{"1"}, request: func(w *world) *Request {
			w.Anchor(w.ask(10, Job, "d", old), w.of(10).ID)
			return w.ask(21, Open, "d/f", old)
		}},
		"rename of a directory": {threads: 1, inside: set{"1"}, unsure: true, request: func(w *world) *Request {
			w.open(90, 9, "d/f", old)
			return w.ask(10, DirectoryCall, "d", old)
		}},
		"second read by the same thread": {threads: 2, misplaced: true, unsure: true, request: func(w *world) *Request {
			w.open(11, 9, "f", shr)
			w.ask(90, Open, "f", old)
			return w.ask(11, Open, "f", shr)
		}},
		"second read by another thread": {threads: 2, unsure: true, request: secondRead},
		"second read that has waited":   {threads: 2, impatient: true, misplaced: true, request: secondRead},
		"copy that holds up a job": {threads: 1, misplaced: true, certain: set{"1"}, request: func(w *world) *Request {
			w.open(10, 9, "d/a", shr)
			w.ask(90, Job, "d", old)
			return w.ask(10, Open, "d/b", old)
		}},
		"read behind a writer that waits for a stranger": {threads: 1, certain: set{"1"}, request: func(w *world) *Request {
			w.open(10, 9, "g", shr)
			w.open(20, 9, "f", shr)
			w.ask(90, Open, "f", old)
			return w.ask(10, Open, "f", shr)
		}},
		"rename after the close of a rewrite's read": {threads: 1, inside: set{"1"}, certain: set{"1"}, request: func(w *world) *Request {
			w.Update(w.open(10, 9, "f", shr), func(s *State) { s.Kept = true })
			return w.ask(10, FileCall, "f", old)
		}},
		"single thread that has linked its unnamed file": {threads: 1, inside: set{"1"}, certain: set{"1"}, request: func(w *world) *Request {
			link := w.ask(10, FileCall, "f", old)
			w.Update(link, func(s *State) { s.File = proc.File{Inode: 1} })
			w.give(10, 9, link)
			return w.ask(10, Open, "f", shr)
		}},
		"descriptor that another thread closes meanwhile": {threads: 2, unsure: true, request: func(w *world) *Request {
			w.open(90, 9, "f", shr)
			own := w.open(10, 9, "f", shr)
			w.afterOpens = func() { w.of(10).opens = nil; w.Remove(own) }
			return w.ask(11, Open, "f", old)
		}},
		// The one descriptor could be either hold's, so neither pin is certain.
		"hold around the inherited one": {threads: 1, inside: set{"1", "2"}, unsure: true, request: func(w *world) *Request {
			w.open(20, 1, "f", old, w.open(10, 1, "f", old).Token)
			return w.ask(20, Open, "f", old)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := family(c.threads)
			r := c.request(w)
			a := w.Analyze(r)
			a.AddOpens(!c.impatient)
			var certain set
			for _, p := range a.Pins {
				if p.Certain {
					certain = append(certain, p.Hold)
				}
			}
			assert.ElementsMatch(t, c.inside, a.Inside, "inside")
			assert.Equal(t, c.certain, certain, "certain pins")
			assert.Equal(t, c.private, tokens(a.Private), "private")
			assert.Equal(t, c.reopened, tokens(a.Reopened), "reopened")
			assert.Equal(t, c.unsure, a.Unsure, "unsure")
			e := w.manager.Find(r.Token)
			e.Relate(a.Relations)
			assert.Equal(t, c.misplaced, e.Misplaced(), "misplaced")
		})
	}
}

func secondRead(w *world) *Request {
	w.open(10, 9, "f", shr)
	w.ask(90, Open, "f", old)
	return w.ask(11, Open, "f", shr)
}

func TestFamilyAndWithin(t *testing.T) {
	w := family(1)
	w.spawn(30, 10, 1)
	parent := w.open(10, 9, "f", old)
	child := w.open(20, 9, "f", old, parent.Token)
	assert.Equal(t, []enq.Token{"1", "2"}, w.Family(parent.Asked, w.Lineage(30)))
	assert.Empty(t, w.Family(parent.Asked, w.Lineage(90)))

	within := func(pid int, hold *Request) bool { return w.Within(proc.Thread{TID: pid, Process: w.of(pid).ID}, hold) }
	assert.True(t, within(30, parent))
	assert.False(t, within(30, child))
	assert.False(t, within(90, parent))
	w.give(90, 5, parent)
	assert.True(t, within(90, parent))
}

func TestRemovalLeavesNothing(t *testing.T) {
	w := family(1)
	job := w.ask(10, Job, "g", old)
	w.Anchor(job, w.of(10).ID)
	requests := []*Request{job, w.open(10, 9, "f", old), w.ask(20, Open, "f", old)}
	assert.True(t, w.IsOpen(w.inodes["f"]))
	for _, r := range requests {
		w.Remove(r)
	}
	assert.Zero(t, len(w.byToken)+len(w.opens)+len(w.unindexed)+len(w.waitingThreads))
	assert.True(t, w.jobs.Empty())
}

func TestOverlapOfLargeJobs(t *testing.T) {
	claims := func(names ...string) (all []enq.Claim) {
		for _, name := range names {
			all = append(all, enq.Claim{Resource: enq.Resource{QName: enq.DatasetQName, RName: name}})
		}
		return all
	}
	some := claims("a", "b", "c", "d/e", "f")
	assert.False(t, Overlap(some, claims("aa", "d/f", "x", "y", "z")))
	assert.True(t, Overlap(some, claims("v", "w", "x", "y", "d")))
	assert.True(t, Overlap(some, claims("v", "w", "x", "y", "c/under")))
}

func TestWhatACallOnANameSpares(t *testing.T) {
	w := family(1)
	reader, program := w.open(10, 9, "f", shr), w.open(20, 9, "f", shr)
	w.Update(program, func(s *State) { s.Runs = true })
	w.ask(20, Job, "f", shr)
	call := w.ask(90, FileCall, "f", old)
	for effect, want := range map[Effect][]enq.Token{ChangesContent: nil, MovesName: {program.Token}, AddsName: {reader.Token, program.Token}} {
		call.Effect = effect
		assert.Equal(t, want, w.Spared(call))
	}
}
