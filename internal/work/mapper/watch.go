package mapper

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/journal"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/queue"
)

const (
	// In a sysplex, inotify does not see other hosts, so the directories are also
	// scanned: at most this often, and for at most a tenth of the time.
	scanInterval = time.Second
	// maxRecent is how many items a watcher remembers before it reads the journal again.
	maxRecent = 100_000
)

func (p *Plan) planWatch() error {
	var examples []files
	for _, text := range p.Inputs {
		g, err := parseGlob(text)
		if err != nil {
			return err
		}
		p.globs, examples = append(p.globs, g), append(examples, files{out: place{path: g.root}})
	}
	if err := p.findMount(examples); err != nil {
		return err
	}
	if _, relative := cutGeneration(p.Out); p.Out != "" && !template.Has(p.Out) && !relative {
		return cli.Usagef("every file would have the output %s; put {}, {/} or {/.} in --out", ctl.Quote(p.Out))
	}
	for _, g := range p.globs {
		if _, inside := ctl.Beneath(p.mount.Root, g.root); !inside {
			return fmt.Errorf("%s is outside the dsfs mount %s; a map watches one mount", ctl.Quote(g.text), ctl.Quote(p.mount.Root))
		}
		if example := (match{g, g.example()}); g.matches(example.canonical()) && !strings.HasSuffix(p.Out, ")") {
			if _, err := p.watchedItem(&locator{}, example); err != nil {
				return err
			}
		}
	}
	return nil
}

// watchedItem does not look at the input, since that may wait for its writer.
func (p *Plan) watchedItem(l *locator, m match) (wire.Item, error) {
	f := files{input: m.input(), in: place{path: m.canonical()}}
	if err := p.locateOutput(l, &f, 0); err != nil {
		return wire.Item{}, err
	}
	for _, g := range p.globs {
		if p.Out != "" && (g.matches(f.out.path) || f.out.generation != nil && g.matches(f.out.path+"/G0001V00")) {
			return wire.Item{}, cli.Usagef("the output of %s, %s, would itself match %s; write to another directory, or narrow the glob",
				ctl.Quote(f.input), ctl.Quote(f.output), ctl.Quote(g.text))
		}
	}
	return p.item(f, 0)
}

// unwatchedItems returns what a watcher would begin with.
func (p *Plan) unwatchedItems() ([]wire.Item, error) {
	w := &watcher{Plan: p, files: map[string]*watchedFile{}, writers: map[ctl.Text]string{}}
	n, err := newNotifier(p.globs)
	if err != nil {
		return nil, err
	}
	defer n.file.Close()
	listed, err := n.scan()
	err = cmp.Or(err, w.readJournal())
	if err != nil {
		return nil, err
	}
	return w.admit(news{listed: listed})
}

// A watcher adds an item for each file that may be new, and as the queue's Filter
// skips those that turn out not to be.
type watcher struct {
	*Plan

	mu sync.Mutex
	// files are by input, and writers has the input of each output.
	files   map[string]*watchedFile
	writers map[ctl.Text]string
	// journal is sorted, and recent has the entries made since it was read.
	journal []journal.Entry
	recent  map[journal.Entry]bool
}

type watchedFile struct {
	item wire.Item
	// handled is the last version that was run or found done. It is not tried
	// again, though it failed or its output has since been taken away.
	handled *journal.Stamp
	// queued says that its item has yet to be collected, and again that the file
	// has changed since that item looked at it.
	queued, again bool
}

func compareEntries(a, b journal.Entry) int { return bytes.Compare(a[:], b[:]) }

func (w *watcher) readJournal() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.journal, w.recent = nil, map[journal.Entry]bool{}
	err := journal.Read(w.mount, func(entry journal.Entry) { w.journal = append(w.journal, entry) })
	slices.SortFunc(w.journal, compareEntries)
	return err
}

// isNew reports whether this version of a file has yet to be run.
func (w *watcher) isNew(f *watchedFile, stamp journal.Stamp) bool {
	version := journal.Stamp{Size: stamp.Size, Modified: stamp.Modified}
	w.mu.Lock()
	handled := f.handled != nil && *f.handled == version
	w.mu.Unlock()
	if handled {
		return false
	}
	// A map that did not watch may have done it.
	plain, transform := w.Recipe, *w.Recipe.Transform
	plain.Transform, transform.IgnoreCtime = &transform, false
	candidates := slices.Concat(journal.Candidates(w.mount, &w.Recipe, f.item, stamp), journal.Candidates(w.mount, &plain, f.item, stamp))
	w.mu.Lock()
	defer w.mu.Unlock()
	done := slices.ContainsFunc(candidates, func(entry journal.Entry) bool {
		_, found := slices.BinarySearchFunc(w.journal, entry, compareEntries)
		return found || w.recent[entry]
	})
	if done {
		f.handled, w.writers[f.item.Output] = &version, string(f.item.Input)
	}
	return !done
}

// Ended implements queue.Filter.
func (w *watcher) Ended(_ *wire.Recipe, item wire.Item, held bool) (wire.Ending, bool) {
	if !held {
		return wire.Ending{}, false
	}
	w.mu.Lock()
	f := w.files[string(item.Input)]
	f.again = false
	w.mu.Unlock()
	stamp, exists := journal.StampAt(w.Recipe.Path(item.Input))
	if exists && !w.isNew(f, stamp) {
		return wire.Ending{}, true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !exists {
		f.handled = nil
		return wire.Ending{}, true
	}
	f.handled = &journal.Stamp{Size: stamp.Size, Modified: stamp.Modified}
	if w.Out == "" || item.NewGeneration != nil {
		return wire.Ending{}, false
	}
	if other := w.writers[f.item.Output]; other != "" && other != string(item.Input) && w.files[other] != nil {
		return wire.Ending{Exit: wire.ExitFailed, Error: fmt.Sprintf("%s has the same output, %s; put {} in --out to tell them apart",
			ctl.Quote(other), ctl.Quote(string(item.Output)))}, true
	}
	w.writers[f.item.Output] = string(item.Input)
	return wire.Ending{}, false
}

// admit returns the items that news calls for.
func (w *watcher) admit(n news) (items []wire.Item, err error) {
	for _, m := range n.gone {
		w.forget(m.input())
	}
	stamps := make([]journal.Stamp, len(n.listed))
	for i, m := range n.listed {
		stamps[i], _ = journal.StampAt(m.canonical()) // zero if it has gone
	}
	// Only a journal that is read now is sure to have the entry of each output that was seen.
	fresh, err := w.refreshJournal()
	if err != nil {
		return nil, err
	}
	var l locator
	modified := map[ctl.Text]int64{}
	for i, m := range slices.Concat(n.listed, n.changed) {
		f, err := w.file(&l, m)
		if err != nil {
			return nil, err
		}
		item := f.item
		if i < len(n.listed) {
			if stamps[i] == (journal.Stamp{}) || !w.isNew(f, stamps[i]) {
				continue
			}
			modified[item.Input] = stamps[i].Modified
			if fresh {
				item.Seen = stamps[i].Changed
			}
		}
		if w.enqueue(f) {
			items = append(items, item)
		}
	}
	// Files that were there already go oldest first, as if they had been seen to come.
	came := func(item wire.Item) int64 { return cmp.Or(modified[item.Input], math.MaxInt64) }
	slices.SortStableFunc(items, func(a, b wire.Item) int { return cmp.Compare(came(a), came(b)) })
	return items, nil
}

func (w *watcher) file(l *locator, m match) (*watchedFile, error) {
	w.mu.Lock()
	f := w.files[m.input()]
	w.mu.Unlock()
	if f != nil {
		return f, nil
	}
	item, err := w.watchedItem(l, m)
	item.Seen = wire.Unseen
	f = &watchedFile{item: item}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.files[m.input()] = f
	return f, err
}

// enqueue reports whether a file needs a new item.
func (w *watcher) enqueue(f *watchedFile) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	f.again, f.queued = f.queued, true
	w.files[string(f.item.Input)] = f
	return !f.again
}

// forget drops what is known of a file that has gone. If it has an item, that
// looks at it once more.
func (w *watcher) forget(input string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if f := w.files[input]; f != nil && f.queued {
		f.again, f.handled = true, nil
	} else if f != nil {
		w.drop(f)
	}
}

// drop needs the watcher locked.
func (w *watcher) drop(f *watchedFile) {
	input := string(f.item.Input)
	delete(w.files, input)
	if w.writers[f.item.Output] == input {
		delete(w.writers, f.item.Output)
	}
}

// keepOnly forgets the files that a scan has not found.
func (w *watcher) keepOnly(listed []match) {
	present := make(map[string]bool, len(listed))
	for _, m := range listed {
		present[m.input()] = true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for input, f := range w.files {
		if !present[input] && !f.queued {
			w.drop(f)
		}
	}
}

// collected notes the end of an item, and returns its successor if it needs one.
func (w *watcher) collected(d queue.Delivery) (again []wire.Item) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if entry := d.Result().Entry; entry != nil {
		w.recent[*entry] = true
	}
	f := w.files[string(d.Report().Input)]
	f.queued, f.again = f.again, false
	switch {
	case f.queued:
		return []wire.Item{f.item}
	case f.handled == nil:
		w.drop(f)
	}
	return nil
}

// feed adds items to the queue until ctx ends.
func (w *watcher) feed(ctx context.Context, add func([]wire.Item) error) error {
	n, err := newNotifier(w.globs)
	if err != nil {
		return err
	}
	defer n.file.Close()
	defer context.AfterFunc(ctx, func() { _ = n.file.Close() })()
	status, err := w.mount.Status()
	_, sysplex := status["sysplex"]
	var nextScan time.Time
	for seen := (news{lost: true}); err == nil; seen, err = n.read(nextScan) {
		began := time.Now()
		scanning := seen.lost || sysplex && !began.Before(nextScan)
		if scanning {
			seen.listed, err = n.scan()
			if err != nil {
				return err
			}
			w.keepOnly(seen.listed)
		}
		items, err := w.admit(seen)
		if err == nil {
			err = add(items)
		}
		if err != nil {
			return err
		}
		if scanning && sysplex {
			nextScan = time.Now().Add(max(scanInterval, 9*time.Since(began)))
		}
	}
	return err
}

// refreshJournal reports whether it has read the journal again.
func (w *watcher) refreshJournal() (bool, error) {
	w.mu.Lock()
	stale := w.recent == nil || len(w.recent) > maxRecent
	w.mu.Unlock()
	if !stale {
		return false, nil
	}
	return true, w.readJournal()
}

// watch runs items as files come, until the queue is closed.
func (m *mapRun) watch(ctx context.Context, w *watcher) error {
	m.onEnd = func(d queue.Delivery) {
		if again := w.collected(d); again != nil {
			_ = m.add(again) // the queue is closed, and a restart will find the file
		}
	}
	ctx, stop := context.WithCancel(ctx)
	fed := make(chan error, 1)
	go func() {
		err := w.feed(ctx, m.add)
		if ctx.Err() != nil || errors.Is(err, queue.ErrClosed) {
			err = nil
		}
		fed <- err
		m.queue.Close()
	}()
	err := m.collect(wire.Follow)
	stop()
	return cmp.Or(<-fed, err)
}
