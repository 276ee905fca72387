// Package mapper is dsfs map: it turns inputs into the items of a queue, and
// runs that to its end.
//
// Lock order: watcher.mu and progress.mu are each taken with no other lock held.
// progress.mu comes before the queue's lock.
package mapper

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/client"
	"dsfs/internal/work/journal"
)

// Stdin is the operand that stands for standard input.
const Stdin = "-"

// Options describe a map.
type Options struct {
	// Mount is the value of --mount.
	Mount   string
	Workers int
	// Recipe has a Transform.
	Recipe wire.Recipe
	// Inputs are globs under Watch.
	Inputs []string
	// Exclude are globs of the inputs to leave out.
	Exclude Exclusions
	// From has more inputs, unless it is nil.
	From *client.InputList
	// Out is the outputs' template, or under Reduce the one output. It may be empty.
	Out string
	// Reduce is the script that reads all the items' output, if there is one.
	Reduce              string
	Halt, Resume, Watch bool
}

// A Plan is a map that has been checked, and has yet to change anything.
type Plan struct {
	Options
	// find is ctl.Find, except in tests.
	find  func(flag string, paths ...string) (*ctl.Mount, error)
	mount *ctl.Mount
	// program is the command, if that is a dataset.
	program []ctl.Text
	items   []wire.Item
	// journal is set under --resume and --watch.
	journal *journal.Index
	// skipped is how many inputs --resume has found done.
	skipped int

	// These are set under --reduce, --share and --watch.
	reduction *reduction
	share     *journal.ShareFilter
	globs     []*glob
}

// NewPlan works out what a map is to do.
func NewPlan(o Options) (*Plan, error) { return newPlan(o, ctl.Find) }

func newPlan(o Options, find func(flag string, paths ...string) (*ctl.Mount, error)) (*Plan, error) {
	p := &Plan{Options: o, find: find}
	t := p.Recipe.Transform
	t.NoResume = p.Reduce != "" || slices.Contains(p.Inputs, Stdin)
	t.Resume = p.Resume || p.Watch || t.Share != ""
	t.Numbered = t.Split == 0 && !p.Watch && template.Uses(template.Number, wire.Strings(p.Recipe.Command)...)
	if err := p.Exclude.check(); err != nil {
		return nil, err
	}
	if p.Watch {
		return p, p.planWatch()
	}
	all, err := p.locateAll()
	if err != nil {
		return nil, err
	}
	if err := p.checkOutputs(all); err != nil {
		return nil, err
	}
	if err := p.findMount(all); err != nil {
		return nil, err
	}
	p.items = make([]wire.Item, len(p.Inputs))
	for i := range p.items {
		p.items[i], err = p.item(all[i], i+1)
		if err != nil {
			return nil, err
		}
	}
	generates := slices.ContainsFunc(all, func(f files) bool { return f.out.generation != nil })
	if err := p.checkResumable(generates || p.prints() && p.Reduce == ""); err != nil {
		return nil, err
	}
	switch {
	case p.Reduce != "":
		err = p.planReduction(all)
	case t.Share != "":
		err = p.planShare(all)
	case p.Resume:
		err = p.skipDone()
	}
	return p, err
}

// checkResumable refuses to go by records that a rollback would make false. unstamped
// says that the results are printed or are generations, so that no file vouches for them.
func (p *Plan) checkResumable(unstamped bool) error {
	if !unstamped || !p.Recipe.Transform.Resume {
		return nil
	}
	job, err := journal.UndoableJob(p.mount, os.Getpid())
	if job == nil {
		return err
	}
	return fmt.Errorf("this map is inside a job that may yet be undone (%s), and what it prints or adds as a generation would still count as done; "+
		"give --out a plain name, leave out --resume, --watch and --share, or run it outside the job", job.Party())
}

// locateAll reads the list of inputs, and returns the files of each item. Under
// --reduce, those of the reducer come last.
func (p *Plan) locateAll() (all []files, err error) {
	operands := len(p.Inputs)
	if p.From != nil {
		err = p.From.Read(func(entries []string) error {
			p.Inputs = append(p.Inputs, entries...)
			if len(p.Inputs) > wire.MaxItems {
				return fmt.Errorf("a map takes at most %d inputs; divide the list", wire.MaxItems)
			}
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	p.Inputs, operands = p.Exclude.apply(p.Inputs, operands)
	var l locator
	all = make([]files, len(p.Inputs))
	for i, input := range p.Inputs {
		f := &all[i]
		if i < operands && input == Stdin {
			f.input = Stdin
		} else {
			f.input, f.in, err = l.input(input)
			if err != nil {
				return nil, fmt.Errorf("input %s: %w", ctl.Quote(input), err)
			}
		}
		if p.Reduce == "" {
			if err := p.locateOutput(&l, f, i+1); err != nil {
				return nil, err
			}
		}
	}
	if p.Reduce != "" {
		all = append(all, files{input: reducerName})
		err = p.locateOutput(&l, &all[len(all)-1], 0)
	}
	return all, err
}

// checkOutputs refuses a map whose result would depend on the order of its items.
func (p *Plan) checkOutputs(all []files) error {
	writer := map[string]int{}
	name := func(i int) string { return ctl.Quote(all[i].input) }
	for i, f := range all {
		first, taken := writer[f.out.path]
		switch {
		case f.out.path == "":
			continue
		case taken && f.out.generation != nil:
			return cli.Usagef("%s and %s would both add a generation to %s; run a map for each, or join them with --reduce",
				name(first), name(i), ctl.Quote(f.out.path))
		case taken && all[first].in.path == f.in.path:
			return cli.Usagef("%s and %s are the same input, and have the same output; name it once", name(first), name(i))
		case taken:
			return cli.Usagef("%s and %s have the same output, %s; put {}, {/} or {#} in --out to tell them apart, or join them with --reduce",
				name(first), name(i), ctl.Quote(f.output))
		}
		writer[f.out.path] = i
	}
	for i, f := range all {
		switch other, written := writer[f.in.path]; {
		case !written || p.Recipe.Transform.InPlace:
		case other == i:
			return cli.Usagef("the output of %s is that same file; use --in-place to replace it", name(i))
		default:
			return cli.Usagef("%s is both an input and the output of %s; leave it out, or choose another --out", name(i), name(other))
		}
	}
	return nil
}

// findMount takes the outputs' mount, or else the inputs'. An input may be
// anywhere, but only one in the mount can be held. It also finds the program.
func (p *Plan) findMount(all []files) (err error) {
	var inside []string
	if len(all) > 0 && all[len(all)-1].out.path != "" {
		inside = []string{cmp.Or(all[0].out.path, all[len(all)-1].out.path)}
	} else {
		inside, err = firstInAMount(all)
		if err != nil {
			return err
		}
	}
	p.mount, err = p.find(p.Mount, inside...)
	if err != nil {
		return err
	}
	p.program, err = client.Program(p.mount, &p.Recipe)
	if err != nil {
		return err
	}
	p.Recipe.Transform.Code = p.identity(wire.Strings(p.Recipe.Command)...)
	return nil
}

func (p *Plan) identity(command ...string) string {
	return launch.Identity(command, string(p.Recipe.Dir), strings.Split(string(p.Recipe.Env), "\x00"))
}

func (p *Plan) work(item wire.Item) journal.Work {
	return journal.Work{Mount: p.mount, Recipe: &p.Recipe, Item: item, Watched: p.Watch}
}

func firstInAMount(all []files) ([]string, error) {
	mounts, err := ctl.Mounts()
	for _, f := range all {
		for _, mount := range mounts {
			if _, inside := ctl.Beneath(mount.Mountpoint, f.in.path); inside {
				return []string{f.in.path}, nil
			}
		}
	}
	return nil, err
}

func (p *Plan) item(f files, number int) (wire.Item, error) {
	item := wire.Item{Input: ctl.Text(f.input), Stdin: f.in.path == "", Number: number, SHR: p.program}
	if f.out.path != "" {
		name, inside := ctl.Beneath(p.mount.Root, f.out.path)
		if !inside {
			return item, fmt.Errorf("the output %s is outside the dsfs mount %s; all of a map's outputs go in one mount", ctl.Quote(f.out.path), ctl.Quote(p.mount.Root))
		}
		item.Output, item.NewGeneration = ctl.Text(name), f.out.generation
	}
	if from, to := f.in.generation, f.out.generation; from != nil && to != nil && from.Dataset == to.Dataset && *from.Generation <= 0 {
		item.OldGeneration = from
	} else if name, inside := ctl.Beneath(p.mount.Root, f.in.path); inside && f.in.path != f.out.path {
		item.SHR = append(slices.Clip(p.program), ctl.Text(name))
	}
	return item, nil
}

func (p *Plan) readJournal() error {
	p.journal = journal.NewIndex(p.mount)
	return p.journal.Update()
}

// skipDone removes the items that the journal shows to be done. It refuses the map if
// some can be neither skipped nor run, since the user must choose for them all.
func (p *Plan) skipDone() error {
	if err := p.readJournal(); err != nil {
		return err
	}
	defer p.journal.Save()
	var refused []ctl.Text
	var reason error
	p.items = slices.DeleteFunc(p.items, func(item wire.Item) bool {
		work := p.work(item)
		in := work.Input()
		if in == (journal.Input{}) {
			return false
		}
		skip, err := work.Skips(p.journal.Status(work, in))
		if (err == journal.ErrOutdated || err == journal.ErrDoubtful) && err == cmp.Or(reason, err) {
			refused, reason = append(refused, item.Input), err
		}
		return skip
	})
	p.skipped = len(p.Inputs) - len(p.items)
	if len(refused) == 0 {
		return nil
	}
	which := ctl.Quote(string(refused[0]))
	if len(refused) > 1 {
		which += " and " + wire.Count(len(refused)-1, "more input")
	}
	return fmt.Errorf("cannot resume %s: %w", which, reason)
}

// Describe writes what would be run, an item to a line.
func (p *Plan) Describe(w io.Writer) (err error) {
	items := p.items
	if p.Watch {
		items, err = p.unwatchedItems()
		if err != nil {
			return err
		}
	}
	for _, item := range items {
		if p.share != nil {
			if _, ended := p.share.Ended(&p.Recipe, item, false); ended {
				continue
			}
		}
		if _, err := fmt.Fprintln(w, p.describe(item)); err != nil {
			return err
		}
	}
	if p.reduction != nil {
		line := "| " + ctl.Escape(p.Reduce)
		if p.Out != "" {
			line += " > " + ctl.Quote(p.Out)
		}
		_, err = fmt.Fprintln(w, line)
	}
	return err
}

func (p *Plan) describe(item wire.Item) string {
	values := template.Values{Input: string(item.Input), Number: item.Number}
	output := values.Expand(p.Out)
	if p.Recipe.Transform.Split > 0 {
		values.Number = 0 // it will be the piece's
	}
	line := wire.CommandLine(p.Recipe.Args(values))
	if !item.Stdin {
		line += " < " + ctl.Quote(values.Input)
	}
	if p.Recipe.Transform.InPlace {
		output = values.Input
	}
	if item.Output != "" {
		line += " > " + ctl.Quote(output)
	}
	return line
}
