package mapper

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/ctl"
	"dsfs/internal/common/template"
	"dsfs/internal/work/client"
)

// files are an item's input and output.
type files struct {
	// input and output are as the user would write them.
	input, output string
	// in is zero for standard input, and out if the output is printed.
	in, out place
}

// A place is where a file is.
type place struct {
	// path is canonical. For a generation that is yet to be made, it is the group's.
	path string
	// generation is set if the file was named as a relative generation.
	generation *ctl.Ref
}

// A locator finds the places of many files, with few calls to the mount.
type locator struct {
	paths client.Paths
	// mount is the last that had a generation.
	mount *ctl.Mount
}

// cutGeneration removes a suffix such as (+1), and reports whether there was one.
func cutGeneration(path string) (group string, found bool) {
	open := strings.LastIndexByte(path, '(')
	if open < 0 || !strings.HasSuffix(path, ")") {
		return path, false
	}
	if _, err := strconv.Atoi(path[open+1 : len(path)-1]); err != nil {
		return path, false
	}
	return path[:open], true
}

// locate returns the place of a file, and if that is a relative generation also
// the path that it has now.
func (l *locator) locate(path string) (at place, now string, err error) {
	at.path, err = l.paths.Canonical(path)
	if _, relative := cutGeneration(path); err != nil || !relative {
		return at, "", err
	}
	if l.mount == nil || !strings.HasPrefix(at.path, l.mount.Root+"/") {
		group, _ := cutGeneration(at.path)
		l.mount, _ = ctl.Find("", group)
		if l.mount == nil {
			return at, "", nil // outside a mount, it is only a name
		}
	}
	ref, err := l.mount.Locate(path)
	if err != nil || ref.Generation == nil {
		return at, "", err
	}
	name, err := l.mount.Generation(ref)
	return place{path: l.mount.Path(string(ref.Dataset)), generation: &ref}, l.mount.Path(name), err
}

// input returns an input's name for the placeholders, and its place.
func (l *locator) input(path string) (string, place, error) {
	at, now, err := l.locate(path)
	if at.generation != nil {
		group, _ := cutGeneration(path)
		path, at.path = group+"/"+filepath.Base(now), now
	}
	return path, at, err
}

// locateOutput fills in the output of an item whose input is known.
func (p *Plan) locateOutput(l *locator, f *files, number int) error {
	if p.Recipe.Transform.InPlace {
		f.output, f.out = f.input, place{path: f.in.path}
		return nil
	} else if p.Out == "" {
		return nil
	}
	f.output = (template.Values{Input: f.input, Number: number}).Expand(p.Out)
	if strings.HasSuffix(f.output, "/") {
		return cli.Usagef("the output of %s would be a directory, %s; end --out with a file name, such as {/}", ctl.Quote(f.input), ctl.Quote(f.output))
	}
	at, now, err := l.locate(f.output)
	if err != nil {
		return fmt.Errorf("the output of %s: %w", ctl.Quote(f.input), err)
	}
	f.out = at
	if at.generation != nil && *at.generation.Generation <= 0 {
		f.out = place{path: now}
	}
	return nil
}
