package mapper

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/stamp"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/spool"
	"dsfs/internal/work/worker"
)

// reducerName stands for the reducer where a message would name an input.
const reducerName = "--reduce"

var errCleared = errors.New("the map was cleared")

// A reduction is the reducer, as an item that reads the output of all the others.
type reduction struct {
	recipe wire.Recipe
	item   wire.Item
	// relative are the indexes of the inputs that are relative generations.
	relative []int
}

func (p *Plan) planReduction(all []files) error {
	item, err := p.item(all[len(all)-1], 0)
	if err != nil {
		return err
	}
	script, err := watchPipelines(p.Reduce)
	if err != nil {
		return err
	}
	t := p.Recipe.Transform
	own := &wire.Transform{OutFormat: t.OutFormat, KeepDone: t.KeepDone, NoResume: item.Output == "" || p.readsStdin()}
	recipe := wire.Recipe{Command: []ctl.Text{"/bin/sh", "-c", ctl.Text(script)}, Dir: p.Recipe.Dir, Env: p.Recipe.Env, Transform: own}
	item.SHR, item.Input = nil, ""
	if !own.NoResume {
		item.Input, own.Code = p.digestItems()
	}
	p.reduction = &reduction{recipe: recipe, item: item}
	for i, f := range all {
		if f.in.generation != nil {
			p.reduction.relative = append(p.reduction.relative, i)
		}
	}
	if !p.Resume || own.NoResume {
		return nil
	}
	if err := p.readJournal(); err != nil {
		return err
	}
	// Nothing is kept of the items' output, so it is all done or all to do.
	work := journal.Work{Mount: p.mount, Recipe: &recipe, Item: item}
	skip, err := work.Skips(p.journal.Status(work, journal.Input{}))
	if err != nil {
		return fmt.Errorf("cannot resume %s: %w", ctl.Quote(p.Out), err)
	}
	if skip {
		p.reduction, p.items, p.skipped = nil, nil, len(p.items)
	}
	return nil
}

// digestItems returns an input and a Code for the reducer, with which its entry in the
// journal covers those of all the items.
func (p *Plan) digestItems() (input ctl.Text, code string) {
	keys, whole := sha256.New(), sha256.New()
	for _, item := range p.items {
		work := p.work(item)
		entry := work.Entry(work.Input().Stamp, stamp.Stamp{}) // a missing input fails its item
		key := entry.Key()
		keys.Write(key[:])
		whole.Write(entry[:])
	}
	return ctl.Text(fmt.Sprintf("%.16x", keys.Sum(nil))), fmt.Sprintf("%s %.16x", p.identity("/bin/sh", "-c", p.Reduce), whole.Sum(nil))
}

// A reducer is a reduction in progress.
type reducer struct {
	// input takes the items' output, and commit says that all of it has come.
	input, commit *os.File
	kill          func()
	// done is closed when the rest is set.
	done   chan struct{}
	result worker.Result
	output worker.Output
}

// startReducer returns once the reducer has its output, and is running. It is
// killed if ctx ends. ended is called when it has ended.
func (m *mapRun) startReducer(ctx context.Context, ended func()) (*reducer, error) {
	dir, err := spool.NewWorkDir()
	if err != nil {
		return nil, err
	}
	task := worker.Task{Recipe: &m.reduction.recipe, Item: m.reduction.item, Adopted: true, Env: []ctl.Text{ctl.Text("DSFS_MOUNT=" + m.mount.Root)}}
	r := &reducer{done: make(chan struct{})}
	var job *ctl.Job
	var process *worker.Process
	cleanUp := func() {
		for _, file := range []*os.File{r.input, r.commit, task.Stream, task.Commit} {
			_ = file.Close() // it may be nil, or closed already
		}
		if process != nil {
			process.Close()
		}
		_ = dir.Remove() // or else the next map sweeps it away
	}
	task.Stream, r.input, err = os.Pipe()
	if err == nil {
		task.Commit, r.commit, err = os.Pipe()
	}
	if err == nil && task.Item.Holds() {
		job, err = m.holdOutput(ctx)
		if err == nil {
			task.Job, task.Item = job.File(), task.Item.Granted(m.mount.Root, job.Datasets)
		}
	}
	if err == nil {
		process, err = worker.Start(m.mount, dir.Path)
	}
	if err != nil {
		if job != nil {
			_ = job.End(true) // it is closed, and so released, either way
		}
		cleanUp()
		return nil, err
	}
	ctx, r.kill = context.WithCancel(ctx)
	go func() {
		var err error
		r.result, r.output, err = process.Run(ctx, task, nil)
		if err != nil {
			r.result.Ending = worker.Ending(err)
		}
		if job != nil && err != nil {
			_ = job.End(true) // it is closed, and so released, either way
		} else if job != nil {
			job.Close()
		}
		cleanUp()
		close(r.done)
		ended()
	}()
	return r, nil
}

// holdOutput waits for the reducer's output. This process adopts the hold, so
// that the items are inside it, and a cycle through it is seen as a deadlock.
func (m *mapRun) holdOutput(ctx context.Context) (*ctl.Job, error) {
	spec := m.reduction.item.JobSpec()
	spec.Name, spec.Command = ctl.Text(m.runner.Name+"/reduce"), ctl.Text(wire.Clip(m.Reduce))
	spec.HasChildren = true // it may have, as under '2> >(tee log)'
	job, err := m.mount.Submit(spec)
	if err != nil {
		return nil, err
	}
	err = job.Wait(ctx)
	if err == nil {
		err = job.Adopt(0)
	}
	if err != nil {
		_ = job.End(true) // it is closed, and so withdrawn, either way
		return nil, err
	}
	return job, nil
}

// relocateGenerations finds the inputs that are generations again. Their group may
// have gained one while the reducer waited for its turn to add to it.
func (p *Plan) relocateGenerations() (err error) {
	var l locator
	for _, i := range p.reduction.relative {
		var f files
		f.input, f.in, err = l.input(p.Inputs[i])
		if err != nil {
			return err
		}
		p.items[i], err = p.item(f, i+1)
		if err != nil {
			return err
		}
	}
	return nil
}

// reduce runs the items into the reducer.
func (m *mapRun) reduce(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer m.queue.OnClear(func() { cancel(errCleared) })()
	r, err := m.startReducer(ctx, m.runner.Stop)
	if err != nil {
		return err
	}
	screen := m.printer.Stdout
	m.printer.Stdout = reducerInput{r}
	m.onFailure = r.kill
	err = m.relocateGenerations()
	if err == nil {
		err = m.runItems()
	}
	if whole := err == nil && m.queue.Status().Succeeded == len(m.items); whole {
		_, _ = r.commit.Write([]byte{1}) // if the reducer has ended, its result says why
		_ = r.input.Close()
	} else {
		r.kill()
	}
	<-r.done

	m.printer.Stdout = screen
	if r.result.Error != "" {
		r.output.Stdout = nil
	}
	report := wire.Report{Stdout: r.output.Stdout.Size(), Stderr: r.output.Stderr.Size()}
	printErr := m.printer.Print(report, spool.Reader(r.output.Stdout, r.output.Stderr))
	switch {
	case r.result.Stopped:
		return fmt.Errorf("%w; the reducer was stopped, and has no output", cmp.Or(err, errCleared))
	case r.result.Error != "":
		return errors.New("the reducer failed: " + r.result.Error)
	}
	return cmp.Or(err, printErr)
}

// reducerInput discards what a reducer that has ended cannot take. Its result
// says why it ended.
type reducerInput struct{ *reducer }

func (r reducerInput) Write(p []byte) (int, error) {
	_, _ = r.input.Write(p)
	return len(p), nil
}
