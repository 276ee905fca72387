package client

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
	"dsfs/internal/common/template"
	"dsfs/internal/common/wire"
)

// Paths makes many paths canonical, with few calls to the mount. It does not
// see later changes to their directories.
type Paths struct{ dirs map[string]*directory }

type directory struct {
	canonical string
	// It is listed when visits reaches worthListing.
	visits, worthListing int64
	// links has the names of its symbolic links, once it has been listed.
	links map[string]bool
}

// Canonical is ctl.Canonical.
func (p *Paths) Canonical(path string) (string, error) {
	parent, base := filepath.Split(path)
	if base == "" || base == "." || base == ".." {
		return ctl.Canonical(path)
	}
	dir := p.dirs[parent]
	if dir == nil {
		canonical, err := ctl.Canonical(parent + ".")
		if err != nil {
			return "", err
		}
		if p.dirs == nil {
			p.dirs = map[string]*directory{}
		}
		dir = &directory{canonical: canonical}
		p.dirs[parent] = dir
	}
	if dir.hasLink(base) {
		return ctl.Canonical(path)
	}
	return filepath.Join(dir.canonical, base), nil
}

func (d *directory) hasLink(name string) bool {
	// One lstat costs about as much as listing bytesPerVisit of a directory. So a few
	// new files in a large one are not worth its listing.
	const fewestVisits, bytesPerVisit = 100, 256
	d.visits++
	if d.visits == fewestVisits {
		d.worthListing = fewestVisits
		if info, err := os.Stat(d.canonical); err == nil {
			d.worthListing = max(fewestVisits, info.Size()/bytesPerVisit)
		}
	}
	if d.visits == d.worthListing {
		d.list()
	}
	if d.links != nil {
		return d.links[name]
	}
	var st unix.Stat_t
	return unix.Lstat(d.canonical+"/"+name, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK
}

func (d *directory) list() {
	entries, err := os.ReadDir(d.canonical)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return // it may still be searched
	}
	d.links = map[string]bool{}
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			d.links[entry.Name()] = true
		}
	}
}

// Resolve is m.Resolve.
func (p *Paths) Resolve(m *ctl.Mount, path string) (ctl.Text, error) {
	abs, err := p.Canonical(path)
	if err != nil {
		return "", err
	}
	name, inside := ctl.Beneath(m.Root, abs)
	if !inside {
		name, err = m.Resolve(path) // for its error
	}
	return ctl.Text(name), err
}

// NewRecipe returns the recipe that runs command as this process would.
func NewRecipe(command []string) (wire.Recipe, error) {
	dir, err := os.Getwd()
	return wire.Recipe{Command: wire.Texts(command), Dir: ctl.Text(dir), Env: wire.Environ()}, err
}

// Program finds a recipe's program. If that is itself a dataset it returns the
// name, for the items to hold: they would otherwise take a worker and then
// wait, in exec, while someone writes it.
func Program(m *ctl.Mount, recipe *wire.Recipe) ([]ctl.Text, error) {
	name := string(recipe.Command[0])
	if recipe.Template && template.Has(name) {
		return nil, nil
	}
	path, err := launch.LookPath(name, string(recipe.Dir), strings.Split(string(recipe.Env), "\x00"))
	if err != nil {
		return nil, err
	}
	if name, err := m.Resolve(path); err == nil {
		return []ctl.Text{ctl.Text(name)}, nil
	}
	return nil, nil
}
