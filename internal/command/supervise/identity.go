package supervise

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/launch"
	"dsfs/internal/common/stamp"
)

func digest(parts ...string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// identify describes a command to a restart, which must not pass off the result of
// another. cards stands for its in-stream data.
func identify(m *ctl.Mount, argv []string, cards string, named bool) *ctl.StepIdentity {
	nested := os.Getenv(ctl.TokenVariable) != ""
	if !nested && !named {
		return nil
	}
	id := &ctl.StepIdentity{Variables: variables(os.Environ())}
	describeOutput(m, id)
	// $PWD may be stale, and names the mount as only this host has it.
	if dir, err := os.Readlink("/proc/self/cwd"); err == nil {
		id.Variables["PWD"] = digest(portable(m, dir))
	}
	if input, err := os.Readlink("/proc/self/fd/0"); err == nil && cards == "" {
		id.Input = ctl.Text(portable(m, input))
	}
	if nested {
		id.Arguments, id.Code = digest(append(slices.Clip(argv), cards)...), code(m, argv)
	}
	return id
}

// portable returns a path as it is on every host, wherever each has the mount.
func portable(m *ctl.Mount, path string) string {
	if rest, onMount := strings.CutPrefix(path+"/", m.Root+"/"); onMount {
		return filepath.Join("/MOUNT", rest)
	}
	return path
}

// code stands for the content of a command's program and script. Those on the mount
// are not opened, since the job has yet to ask for its holds, and may not want to wait.
func code(m *ctl.Mount, argv []string) string {
	var parts []string
	self, _ := os.Executable() // at worst an upgrade of dsfs counts as a change
	for _, path := range launch.Code(argv, "", os.Environ()) {
		if target, _ := filepath.EvalSymlinks(path); target == self {
			continue
		}
		if _, err := m.Resolve(path); err != nil {
			parts = append(parts, launch.Digest([]string{path}))
		} else if s, err := stamp.At(path); err == nil {
			parts = append(parts, s.Content().String())
		}
	}
	return digest(parts...)
}

// variables returns a digest of each variable's value. It leaves out those that
// shells and dsfs set, and search paths, which differ between cron and a terminal.
func variables(env []string) map[string]string {
	digests := map[string]string{}
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		if !slices.Contains([]string{"_", "PWD", "OLDPWD", "SHLVL", "PATH", "LD_LIBRARY_PATH", "CLASSPATH"}, name) &&
			!strings.HasPrefix(name, "DSFS_") && (!strings.HasPrefix(name, "DD_") || !isPerRun(value)) {
			digests[name] = digest(value)
		}
	}
	return digests
}

// isPerRun reports whether a DD's path is one that each run of a job makes anew.
func isPerRun(path string) bool {
	return strings.HasPrefix(path, "/proc/") || strings.Contains(path, "/"+ctl.Dir+"/")
}

// describeOutput says which dataset standard output has been sent to, if any, and how.
func describeOutput(m *ctl.Mount, id *ctl.StepIdentity) {
	path, err := os.Readlink("/proc/self/fd/1")
	name, onMount := ctl.Beneath(m.Root, path)
	if err != nil || !filepath.IsAbs(path) || !onMount {
		return
	}
	errorPath, _ := os.Readlink("/proc/self/fd/2")
	flags, _ := unix.FcntlInt(1, unix.F_GETFL, 0)
	id.Output = ctl.Text(strings.TrimPrefix(name, ctl.Dir+"/"+ctl.TextDir+"/"))
	id.Appends, id.Logs = flags&unix.O_APPEND != 0, path == errorPath
}
