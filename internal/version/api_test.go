package version_test

import (
	"bytes"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestReleasedAPIRemains keeps programs compiling that were written against a
// release. testdata/api.txt has a line for each thing that they may rely on: add
// lines when a release adds to the API, and never change or remove one.
func TestReleasedAPIRemains(t *testing.T) {
	released, err := os.ReadFile("testdata/api.txt")
	require.NoError(t, err)
	present := slices.Concat(exported(t, "dsfs/enq"), exported(t, "dsfs/dataset"))
	for line := range strings.Lines(string(released)) {
		line = strings.TrimSpace(line)
		assert.True(t, slices.Contains(present, line), "changed or gone: %s", line)
	}
}

// exported describes a package's API, a line for each name, field and method.
func exported(t *testing.T, path string) (lines []string) {
	t.Helper()
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(string(bytes.TrimSpace(file)))
	}).Import(path)
	require.NoError(t, err)
	add := func(name, what string) { lines = append(lines, fmt.Sprintf("%s.%s %s", pkg.Name(), name, what)) }
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch o := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			add(name, "const "+spell(o.Type())+" = "+o.Val().ExactString())
		case *types.Var:
			add(name, "var "+spell(o.Type()))
		case *types.Func:
			add(name, spell(o.Type()))
		case *types.TypeName:
			describeType(name, o.Type(), add)
		}
	}
	return lines
}

func describeType(name string, t types.Type, add func(name, what string)) {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		add(name, "type struct")
		for field := range fields.Fields() {
			if field.Exported() {
				add(name+"."+field.Name(), "field "+spell(field.Type()))
			}
		}
	} else {
		add(name, "type "+spell(t.Underlying()))
	}
	if types.Comparable(t) {
		add(name, "comparable")
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if o := method.Obj(); o.Exported() {
			receiver := "pointer method "
			if types.NewMethodSet(t).Lookup(nil, o.Name()) != nil {
				receiver = "method "
			}
			add(name+"."+o.Name(), receiver+spell(o.Type()))
		}
	}
}

// spell writes a type without the names of its parameters, which may change.
func spell(t types.Type) string {
	if f, ok := t.(*types.Signature); ok {
		list := func(vars *types.Tuple) string {
			var spelled []string
			for v := range vars.Variables() {
				spelled = append(spelled, spell(v.Type()))
			}
			return strings.Join(spelled, ", ")
		}
		dots := map[bool]string{true: "..."}[f.Variadic()]
		return fmt.Sprintf("func(%s%s) (%s)", list(f.Params()), dots, list(f.Results()))
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p.Path() == "dsfs/internal/store" { // dataset's types are aliases of these
			return "dataset"
		}
		return p.Name()
	})
}
