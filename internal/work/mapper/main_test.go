package mapper

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/daemon/registry/registrytest"
	"dsfs/internal/work/client"
	"dsfs/internal/work/worker"
)

func TestMain(m *testing.M) {
	registrytest.Main(m, map[string]func() error{worker.Command: worker.Serve})
}

// A site is a stand-in for a mount. It grants no holds, so a map that is run there
// must have its inputs outside it, and print its output.
type site struct {
	t     *testing.T
	mount *ctl.Mount
}

// newSite makes files in the working directory, which is the mount if inside is set.
// Each has its name as its one line.
func newSite(t *testing.T, inside bool, names ...string) *site {
	t.Helper()
	s := &site{t, registrytest.Mount(t)}
	t.Chdir(t.TempDir())
	if inside {
		t.Chdir(s.mount.Root)
	}
	for _, name := range names {
		s.write(name, name+"\n")
	}
	return s
}

func (s *site) write(name, content string) {
	s.t.Helper()
	require.NoError(s.t, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(s.t, os.WriteFile(name, []byte(content), 0o644))
}

// plan plans a map of inputs, which are separated by spaces.
func (s *site) plan(o Options, inputs string, command ...string) (*Plan, error) {
	s.t.Helper()
	transform := new(wire.Transform)
	if o.Recipe.Transform != nil {
		*transform = *o.Recipe.Transform
	}
	var err error
	o.Recipe, err = client.NewRecipe(command)
	require.NoError(s.t, err)
	o.Workers, o.Inputs, o.Recipe.Template, o.Recipe.Transform = 2, strings.Fields(inputs), true, transform
	return newPlan(o, func(string, ...string) (*ctl.Mount, error) { return s.mount, nil })
}

func with(t wire.Transform) wire.Recipe { return wire.Recipe{Transform: &t} }

// describe returns what --dry-run prints, or else the error.
func (s *site) describe(o Options, inputs string, command ...string) string {
	s.t.Helper()
	p, err := s.plan(o, inputs, command...)
	if err != nil {
		return err.Error()
	}
	var b strings.Builder
	require.NoError(s.t, p.Describe(&b))
	return b.String()
}

// run runs a map, and returns all that it prints.
func (s *site) run(o Options, inputs string, command ...string) (string, error) {
	s.t.Helper()
	p, err := s.plan(o, inputs, command...)
	if err != nil {
		return "", err
	}
	screen, err := os.Create(filepath.Join(s.t.TempDir(), "screen"))
	require.NoError(s.t, err)
	defer screen.Close()
	stdout, stderr := os.Stdout, os.Stderr
	os.Stdout, os.Stderr = screen, screen
	err = p.Run(s.t.Context())
	os.Stdout, os.Stderr = stdout, stderr
	printed, readErr := os.ReadFile(screen.Name())
	require.NoError(s.t, readErr)
	return string(printed), err
}
