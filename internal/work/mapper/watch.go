package mapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/queue"
)

// inotify sees neither other hosts nor a directory that a rollback puts back. Where those
// may be, the directories are also scanned: at most this often, and for at most a tenth of the time.
const scanInterval = time.Second

func (p *Plan) planWatch() error {
	var examples []files
	for _, text := range p.Inputs {
		g, err := parseGlob(text)
		if err != nil {
			return err
		}
		g.exclude = p.Exclude
		p.globs, examples = append(p.globs, g), append(examples, files{out: place{path: g.root}})
	}
	if err := p.findMount(examples); err != nil {
		return err
	}
	_, relative := cutGeneration(p.Out)
	if p.Out != "" && !relative && !template.Has(p.Out) {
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
	if err := p.checkResumable(p.prints() || relative); err != nil {
		return err
	}
	return p.readJournal()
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
	n, err := newNotifier(p.globs)
	if err != nil {
		return nil, err
	}
	defer n.file.Close()
	listed, err := n.scan()
	if err != nil {
		return nil, err
	}
	return newWatcher(p).admit(news{listed: listed})
}

// A watcher adds an item for each file that may be new, and as the queue's Filter
// skips those that turn out not to be.
type watcher struct {
	*Plan

	mu sync.Mutex
	// files are by input, and writers has the input of each output.
	files   map[string]*watchedFile
	writers map[ctl.Text]string
}

func newWatcher(p *Plan) *watcher {
	return &watcher{Plan: p, files: map[string]*watchedFile{}, writers: map[ctl.Text]string{}}
}

type watchedFile struct {
	item wire.Item
	// handled is the last version that was run or found done. It is not tried
	// again, though it failed or its output has since been taken away.
	handled stamp.Stamp
	// scanned is its ctime when a scan last looked at it.
	scanned int64
	// queued says that its item has yet to be collected, and again that the file
	// has changed since that item looked at it.
	queued, again bool
}

// isHandled reports whether a file, as it is now, has been run or found done.
func (w *watcher) isHandled(f *watchedFile, in journal.Input) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return in.Stamp == f.handled
}

// look returns a file that a scan has listed, if that calls for an item.
func (w *watcher) look(f *watchedFile) (in journal.Input, isNew bool) {
	work := w.work(f.item)
	changed := journal.ChangeTime(w.Recipe.Path(f.item.Input))
	w.mu.Lock()
	// A sysplex scans every second. This costs less than a stamp, and a file whose item
	// was refused its holds, as an incomplete one is, is not reported at every scan.
	untouched := changed == f.scanned
	f.scanned = changed
	w.mu.Unlock()
	if untouched {
		return in, false
	}
	in = work.Input()
	if in.Stamp == (stamp.Stamp{}) || w.isHandled(f, in) {
		return in, false
	}
	if skip, _ := work.Skips(w.journal.Status(work, in)); !skip { // its item reports a refusal
		return in, true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	f.handled, w.writers[f.item.Output] = in.Stamp, string(f.item.Input)
	return in, false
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
	work := w.work(f.item)
	in := work.Input()
	if w.isHandled(f, in) {
		return wire.Ending{}, true
	}
	ending, ended := wire.Ending{}, true // if it has gone
	if in != (journal.Input{}) {
		ending, ended = w.journal.EndedWith(work, in)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	f.handled = in.Stamp
	if in == (journal.Input{}) || !work.Repeatable() {
		return ending, ended
	}
	if other := w.writers[f.item.Output]; !ended && other != "" && other != string(item.Input) && w.files[other] != nil {
		return wire.Ending{Exit: wire.ExitFailed, Error: fmt.Sprintf("%s has the same output, %s; put {} in --out to tell them apart",
			ctl.Quote(other), ctl.Quote(string(item.Output)))}, true
	}
	w.writers[f.item.Output] = string(item.Input)
	return ending, ended
}

// admit returns the items that news calls for.
func (w *watcher) admit(n news) (items []wire.Item, err error) {
	for _, m := range n.gone {
		w.forget(m.input())
	}
	defer w.journal.Save()
	var l locator
	modified := map[ctl.Text]int64{}
	for i, m := range slices.Concat(n.listed, n.changed) {
		f, err := w.file(&l, m)
		if err != nil {
			return nil, err
		}
		if i < len(n.listed) {
			in, isNew := w.look(f)
			if !isNew {
				continue
			}
			modified[f.item.Input] = in.Modified
		}
		if w.enqueue(f) {
			items = append(items, f.item)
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
		f.again, f.handled = true, stamp.Stamp{}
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
	if result := d.Result(); result.Entry != nil && !result.Journalled {
		w.journal.Add(*result.Entry)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	f := w.files[string(d.Report().Input)]
	f.queued, f.again = f.again, false
	switch {
	case f.queued:
		return []wire.Item{f.item}
	case f.handled == stamp.Stamp{} && d.Report().Error == "": // it has gone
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
		scanning, unsettled := seen.lost || !nextScan.IsZero() && !began.Before(nextScan), false
		if scanning {
			seen.listed, unsettled, err = w.scan(n, sysplex)
			if err != nil {
				return err
			}
			w.keepOnly(seen.listed)
			nextScan = time.Time{}
		}
		items, err := w.admit(seen)
		if err == nil {
			err = add(items)
		}
		if err != nil {
			return err
		}
		if scanning && (sysplex || unsettled) {
			nextScan = time.Now().Add(max(scanInterval, 9*time.Since(began)))
		}
	}
	return err
}

// scan also reports whether a rollback may yet bring back a directory that it has missed.
func (w *watcher) scan(n *notifier, sysplex bool) (listed []match, unsettled bool, err error) {
	first := n.dirs == nil
	unsettled = !sysplex && w.isUnsettled() // before, since the job may end during the scan
	listed, err = n.scan()
	missing := errors.Is(err, fs.ErrNotExist)
	if missing || first && !sysplex { // no event may tell of a job that began meanwhile
		unsettled = unsettled || w.isUnsettled()
	}
	if missing && unsettled {
		err = nil
	}
	return listed, unsettled, err
}

// isUnsettled reports whether a job may yet undo a change in or above the watched
// directories. A stat would not wait for its verdict, since this is one of dsfs's commands.
func (w *watcher) isUnsettled() bool {
	locks, err := w.mount.Locks()
	return err != nil || slices.ContainsFunc(locks, func(l ctl.Lock) bool {
		return l.Provisional && slices.ContainsFunc(w.globs, func(g *glob) bool {
			root, _ := ctl.Beneath(w.mount.Root, g.root)
			return l.Touches(root) || l.RName == ctl.HiddenName
		})
	})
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
