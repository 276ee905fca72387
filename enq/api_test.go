package enq_test

import (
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

// Other programs import these packages, so no line of testdata/api.txt may go or
// change. To export something on purpose, add its line.
func TestExportedAPI(t *testing.T) {
	pinned, err := os.ReadFile("testdata/api.txt")
	require.NoError(t, err)
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	})
	var lines []string
	for _, path := range []string{"dsfs/dataset", "dsfs/enq"} {
		pkg, err := compiled.Import(path)
		require.NoError(t, err)
		for _, name := range pkg.Scope().Names() {
			for _, line := range describe(pkg.Scope().Lookup(name)) {
				lines = append(lines, pkg.Name()+"."+name+line+"\n")
			}
		}
	}
	slices.Sort(lines)
	assert.Equal(t, string(pinned), strings.Join(lines, ""))
}

// describe returns what follows an exported name, on a line for it and for each of its members.
func describe(object types.Object) []string {
	if !object.Exported() {
		return nil
	}
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf(" const %s = %s", typeText(object.Type()), object.Val().ExactString())}
	case *types.TypeName:
		return describeType(object.Type())
	}
	return []string{" " + typeText(object.Type())}
}

func describeType(t types.Type) (lines []string) {
	if fields, ok := t.Underlying().(*types.Struct); ok {
		lines = append(lines, fmt.Sprintf(" type struct, comparable: %v", types.Comparable(t)))
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				lines = append(lines, strings.TrimRight(fmt.Sprintf(".%s %s %s", field.Name(), typeText(field.Type()), fields.Tag(i)), " "))
			}
		}
	} else {
		lines = append(lines, " type "+typeText(t.Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, "."+method.Obj().Name()+" "+typeText(method.Type()))
		}
	}
	return lines
}

// typeText leaves out what no caller depends on: the names of parameters, and
// which of this module's packages defines a type.
func typeText(t types.Type) string {
	if f, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, unnamed(f.Params()), unnamed(f.Results()), f.Variadic())
	}
	return types.TypeString(t, func(pkg *types.Package) string {
		if strings.HasPrefix(pkg.Path(), "dsfs/") {
			return ""
		}
		return pkg.Name()
	})
}

func unnamed(list *types.Tuple) *types.Tuple {
	var vars []*types.Var
	for v := range list.Variables() {
		vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
	}
	return types.NewTuple(vars...)
}
