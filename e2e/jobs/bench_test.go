package jobs_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// BenchmarkRunVsFlock runs the shortest command 100 times under a lock. "packaged" is
// built as scripts/package builds it, and "installed" as go install does. The floor
// is in testdata.
func BenchmarkRunVsFlock(b *testing.B) {
	m, dir := rig.New(b), rig.TempDir(b)
	m.Write("f", "")
	m.In(rig.Source(".")).Env("CGO_ENABLED=0").Within(20*rig.Patience).
		Run("go", "build", "-buildvcs=false", "-o", dir, "./cmd/dsfs", "./e2e/jobs/testdata/floor").OK()
	command, err := exec.LookPath("true")
	require.NoError(b, err)
	job := []string{"run", "--old", m.Path("f"), "--", command}
	for _, c := range []struct {
		name, program string
		args          []string
	}{
		{"packaged", filepath.Join(dir, "dsfs"), job},
		{"installed", rig.Binary("dsfs"), job},
		{"floor", filepath.Join(dir, "floor"), []string{m.Path("f"), command}},
	} {
		b.Run(c.name, func(b *testing.B) {
			repeat := func(program string, args ...string) func() {
				return func() {
					for range 100 {
						require.NoError(b, exec.Command(program, args...).Run())
					}
				}
			}
			rig.Compare(b, repeat(c.program, c.args...), repeat("flock", filepath.Join(dir, "lock"), command))
		})
	}
}
