// Package mapper is dsfs map: it turns inputs into the items of a queue, and
// runs that to its end.
package mapper

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/cli"
	"dsfs/internal/ctl"
	"dsfs/internal/work/client"
	"dsfs/internal/work/journal"
	"dsfs/internal/work/template"
	"dsfs/internal/work/wire"
)

// Options describe a map.
type Options struct {
	// Mount is the value of --mount.
	Mount   string
	Workers int
	// Recipe has a Transform.
	Recipe wire.Recipe
	Inputs []string
	// From has more inputs, unless it is nil.
	From *client.InputList
	// Out is the outputs' template, if there is one.
	Out          string
	Halt, Resume bool
}

// A Plan is a map that has been checked, and has yet to change anything.
type Plan struct {
	Options
	mount *ctl.Mount
	items []wire.Item
	// skipped is how many inputs --resume has found done.
	skipped int
}

// files are the canonical paths of an item's input and output.
type files struct{ in, out string }

// NewPlan works out what a map is to do.
func NewPlan(o Options) (*Plan, error) {
	p := &Plan{Options: o}
	if err := p.readInputs(); err != nil {
		return nil, err
	}
	paths, err := p.locate()
	if err != nil {
		return nil, err
	}
	if err := p.checkOutputs(paths); err != nil {
		return nil, err
	}
	if p.mount, err = p.findMount(paths); err != nil {
		return nil, err
	}
	program, err := client.Program(p.mount, &p.Recipe)
	if err != nil {
		return nil, err
	}
	p.items = make([]wire.Item, len(paths))
	for i, f := range paths {
		if p.items[i], err = p.item(i, f, program); err != nil {
			return nil, err
		}
	}
	if p.Resume {
		err = p.skipDone()
	}
	return p, err
}

func (p *Plan) readInputs() error {
	add := func(entries []string) error {
		if p.Inputs = append(p.Inputs, entries...); len(p.Inputs) > wire.MaxItems {
			return fmt.Errorf("a map takes at most %d inputs; divide the list", wire.MaxItems)
		}
		return nil
	}
	if p.From == nil {
		return nil
	}
	return p.From.Read(add)
}

func (p *Plan) outputPath(i int) string {
	return template.Values{Input: p.Inputs[i], Number: i + 1}.Expand(p.Out)
}

func (p *Plan) locate() (all []files, err error) {
	all = make([]files, len(p.Inputs))
	var paths client.Paths
	for i, input := range p.Inputs {
		f := &all[i]
		if f.in, err = paths.Canonical(input); err != nil {
			return nil, fmt.Errorf("input %s: %w", ctl.Quote(input), err)
		}
		if p.Recipe.Transform.InPlace {
			f.out = f.in
		} else if p.Out != "" {
			path := p.outputPath(i)
			if strings.HasSuffix(path, "/") {
				return nil, cli.Usagef("the output of %s would be a directory, %s; end --out with a file name, such as {/}", ctl.Quote(input), ctl.Quote(path))
			}
			if f.out, err = paths.Canonical(path); err != nil {
				return nil, fmt.Errorf("the output of %s: %w", ctl.Quote(input), err)
			}
		}
	}
	return all, nil
}

// checkOutputs refuses a map whose result would depend on the order of its items.
func (p *Plan) checkOutputs(all []files) error {
	writer := map[string]int{}
	name := func(i int) string { return ctl.Quote(p.Inputs[i]) }
	for i, f := range all {
		first, taken := writer[f.out]
		switch {
		case f.out == "":
			return nil
		case taken && all[first].in == f.in:
			return cli.Usagef("%s and %s are the same input, and have the same output; name it once", name(first), name(i))
		case taken:
			return cli.Usagef("%s and %s have the same output, %s; put {}, {/} or {#} in --out to tell them apart",
				name(first), name(i), ctl.Quote(p.outputPath(i)))
		}
		writer[f.out] = i
	}
	for i, f := range all {
		switch other, written := writer[f.in]; {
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
// anywhere, but only one in the mount can be held.
func (p *Plan) findMount(all []files) (*ctl.Mount, error) {
	if len(all) > 0 {
		m, err := ctl.Find("", cmp.Or(all[0].out, all[0].in))
		if err == nil || all[0].out != "" {
			return m, err
		}
		mounts, err := ctl.Mounts()
		if err != nil {
			return nil, err
		}
		for _, f := range all {
			for _, mount := range mounts {
				if _, inside := ctl.Beneath(mount.Mountpoint, f.in); inside {
					return ctl.Find("", f.in)
				}
			}
		}
	}
	return ctl.Find(p.Mount)
}

func (p *Plan) item(i int, f files, program []ctl.Text) (wire.Item, error) {
	item := wire.Item{Input: ctl.Text(p.Inputs[i]), Number: i + 1, SHR: program}
	if name, inside := ctl.Beneath(p.mount.Root, f.in); inside && f.in != f.out {
		item.SHR = append(slices.Clip(program), ctl.Text(name))
	}
	if f.out != "" {
		name, inside := ctl.Beneath(p.mount.Root, f.out)
		if !inside {
			return item, fmt.Errorf("the output %s is outside the dsfs mount %s; all of a map's outputs go in one mount", ctl.Quote(f.out), ctl.Quote(p.mount.Root))
		}
		item.Output = ctl.Text(name)
	}
	return item, nil
}

func (p *Plan) skipDone() error {
	candidates := map[journal.Entry]bool{}
	entries := make([]journal.Entry, len(p.items))
	for i, item := range p.items {
		var in, out unix.Stat_t
		if unix.Stat(string(item.Input), &in) == nil && (item.Output == "" || unix.Stat(p.mount.Path(string(item.Output)), &out) == nil) {
			entries[i] = journal.EntryFor(&p.Recipe, item, journal.StampOf(&in), journal.StampOf(&out))
			candidates[entries[i]] = false
		}
	}
	err := journal.Read(p.mount, func(entry journal.Entry) {
		if _, wanted := candidates[entry]; wanted {
			candidates[entry] = true
		}
	})
	p.items = slices.DeleteFunc(p.items, func(item wire.Item) bool { return candidates[entries[item.Number-1]] })
	p.skipped = len(entries) - len(p.items)
	return err
}

// Describe writes what would be run, an item to a line.
func (p *Plan) Describe(w io.Writer) error {
	for _, item := range p.items {
		values := template.Values{Input: string(item.Input), Number: item.Number}
		if p.Recipe.Transform.Split > 0 {
			values.Number = 0 // it will be the piece's
		}
		line := wire.CommandLine(p.Recipe.Args(values)) + " < " + ctl.Quote(values.Input)
		if p.Recipe.Transform.InPlace {
			line += " > " + ctl.Quote(values.Input)
		} else if p.Out != "" {
			line += " > " + ctl.Quote(p.outputPath(item.Number-1))
		}
		if _, err := fmt.Fprintln(w, line); err != nil {
			return err
		}
	}
	return nil
}
