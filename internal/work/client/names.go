package client

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/ctl"
	"dsfs/internal/work/template"
	"dsfs/internal/work/wire"
	"dsfs/internal/work/worker"
)

// Paths makes many paths canonical, and looks at each of their directories once.
type Paths struct{ dirs map[string]string }

// Canonical is ctl.Canonical.
func (p *Paths) Canonical(path string) (string, error) {
	dir, base := filepath.Split(path)
	var st unix.Stat_t
	if base == "" || base == "." || base == ".." || unix.Lstat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK {
		return ctl.Canonical(path)
	}
	canonical, known := p.dirs[dir]
	if !known {
		var err error
		if canonical, err = ctl.Canonical(dir + "."); err != nil {
			return "", err
		}
		if p.dirs == nil {
			p.dirs = map[string]string{}
		}
		p.dirs[dir] = canonical
	}
	return filepath.Join(canonical, base), nil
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
	path, err := worker.LookPath(name, string(recipe.Dir), strings.Split(string(recipe.Env), "\x00"))
	if err != nil {
		return nil, err
	}
	if name, err := m.Resolve(path); err == nil {
		return []ctl.Text{ctl.Text(name)}, nil
	}
	return nil, nil
}
