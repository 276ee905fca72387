package faults_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"dsfs/e2e/internal/rig"
)

func TestFioVerifiesWhatItWrote(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		out := m.Within(2*time.Minute).Run("fio", rig.Source("e2e/faults/testdata/verify.fio")).OK()
		assert.Equal(t, 6, strings.Count(out, "err= 0"), out)
	})
}

// stressors are those of stress-ng's filesystem class that keep to the directory
// they are given. The others work on /proc, /dev or every mount of the host, or
// need ioctls that FUSE does not pass on.
var stressors = strings.Fields(`access chdir chmod chown copy-file dentry dir dirdeep dirmany dnotify fallocate fcntl filename
	flock fpunch fsize hdd inotify lease link locka lockf lockofd mknod rename symlink sync-file touch utime xattr`)

func TestStressNG(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		t.Parallel()
		const atOnce = 6
		for i := 0; i < len(stressors); i += atOnce {
			argv := strings.Fields(`stress-ng --temp-path . --verify --timeout 1 --chdir-dirs 64 --dirdeep-inodes 500
				--copy-file-bytes 128m --fallocate-bytes 4m --hdd-bytes 4m --sync-file-bytes 4m`)
			for _, name := range stressors[i:min(i+atOnce, len(stressors))] {
				argv = append(argv, "--"+name, "1")
			}
			r := m.Within(2 * time.Minute).Run(argv...).Exits(0)
			assert.NotRegexp(t, `fail:|error:|skipp`, r.Stdout+r.Stderr)
			m.AwaitIdle()
		}
	})
}
