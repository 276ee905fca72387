package txn

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var seeds = flag.Int("txn.seeds", 5, "how many random scripts to crash at every step")

// An actor makes changes in a directory: through a transaction, or plainly if it has none.
// The plain directory is the model.
type actor struct {
	root string
	t    *Txn
}

func (a actor) path(name string) string { return filepath.Join(a.root, name) }

func (a actor) create(name string, create func() error) error {
	if a.t == nil {
		return create()
	}
	return a.t.Create(name, create)
}

func (a actor) remove(name string) error {
	if a.t == nil {
		return os.Remove(a.path(name))
	}
	return a.t.Remove(name)
}

func (a actor) rename(from, to string, flags uint) error {
	if a.t == nil {
		return unix.Renameat2(unix.AT_FDCWD, a.path(from), unix.AT_FDCWD, a.path(to), flags)
	}
	return a.t.Rename(from, to, flags)
}

func (a actor) onFile(name string, flags int, change func(fd int) error) error {
	fd, err := unix.Open(a.path(name), flags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return change(fd)
}

func (a actor) writeTo(name string, fd int, offset int64, text string) error {
	if a.t != nil {
		if err := a.t.Write(name, fd, offset); err != nil {
			return err
		}
	}
	if offset == AtEnd {
		offset, _ = unix.Seek(fd, 0, 2)
	}
	if text == "" {
		return unix.Ftruncate(fd, offset)
	}
	_, err := unix.Pwrite(fd, []byte(text), offset)
	return err
}

// write cuts the file at the offset if there is no text.
func (a actor) write(name string, offset int64, text string) error {
	return a.onFile(name, unix.O_RDWR, func(fd int) error { return a.writeTo(name, fd, offset, text) })
}

func (a actor) rewrite(name, text string) error {
	return a.onFile(name, unix.O_RDWR, func(fd int) error {
		if a.t != nil {
			if fresh, err := a.t.Empty(name, fd, unix.O_RDWR); err != nil {
				return err
			} else if fresh >= 0 {
				defer unix.Close(fresh)
				fd = fresh
			}
		}
		if err := a.writeTo(name, fd, 0, ""); err != nil {
			return err
		}
		return a.writeTo(name, fd, 0, text)
	})
}

func (a actor) replace(name, text string) error {
	fd, err := unix.Open(a.root, unix.O_TMPFILE|unix.O_RDWR, 0o640)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, _ = unix.Write(fd, []byte(text))
	if a.t != nil {
		return a.t.Replace(name, fd)
	}
	stage := a.root + ".stage"
	defer os.Remove(stage)
	if err := (place{unix.AT_FDCWD, stage}).link(fd); err != nil {
		return err
	}
	return unix.Rename(stage, a.path(name))
}

func (a actor) attrs(name string, change func(path string) error) error {
	return a.onFile(name, unix.O_RDONLY, func(fd int) error {
		if a.t != nil {
			if err := a.t.Attrs(name, fd); err != nil {
				return err
			}
		}
		return change(a.path(name))
	})
}

func (a actor) put(name, text string) error {
	return a.create(name, func() error {
		f, err := os.OpenFile(a.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err == nil {
			defer f.Close()
			_, err = f.WriteString(text)
		}
		return err
	})
}

func (a actor) mkdir(name string) error {
	return a.create(name, func() error { return os.Mkdir(a.path(name), 0o755) })
}

// A change is one line of a random script.
type change struct {
	text string
	run  func(actor) error
}

func randomChange(r *rand.Rand, existing []string) change {
	fresh := func() string {
		return []string{"", "", "d/", "e/", "d/e/"}[r.IntN(5)] + []string{"a", "b", "c \xff", "d", "e"}[r.IntN(5)]
	}
	old := func() string {
		if len(existing) == 0 || r.IntN(10) == 0 {
			return fresh()
		}
		return existing[r.IntN(len(existing))]
	}
	name, other, made, n := old(), old(), fresh(), r.IntN(1000)
	text := fmt.Sprint("text ", n)
	changes := []change{
		{"put", func(a actor) error { return a.put(made, text) }},
		{"mkdir", func(a actor) error { return a.mkdir(made) }},
		{"symlink", func(a actor) error { return a.create(made, func() error { return os.Symlink(text, a.path(made)) }) }},
		{"link", func(a actor) error {
			return a.create(made, func() error { return os.Link(a.path(name), a.path(made)) })
		}},
		{"remove", func(a actor) error { return a.remove(name) }},
		{"rename", func(a actor) error { return a.rename(name, made, unix.RENAME_NOREPLACE) }},
		{"rename over", func(a actor) error { return a.rename(name, other, 0) }},
		{"exchange", func(a actor) error { return a.rename(name, other, unix.RENAME_EXCHANGE) }},
		{"append", func(a actor) error { return a.write(name, AtEnd, text) }},
		{"update", func(a actor) error { return a.write(name, int64(n%5), text) }},
		{"truncate", func(a actor) error { return a.write(name, int64(n%12), "") }},
		{"rewrite", func(a actor) error { return a.rewrite(name, text) }},
		{"replace", func(a actor) error { return a.replace(name, text) }},
		{"write after removal", func(a actor) error {
			return a.onFile(name, unix.O_RDWR, func(fd int) error {
				if err := a.remove(name); err != nil {
					return err
				}
				return a.writeTo("", fd, int64(n%20), text)
			})
		}},
		{"chmod", func(a actor) error {
			return a.attrs(name, func(path string) error { return unix.Chmod(path, 0o700|uint32(n)&0o77) })
		}},
		{"chown", func(a actor) error { return a.attrs(name, func(path string) error { return unix.Chown(path, n, n) }) }},
		{"touch", func(a actor) error {
			return a.attrs(name, func(path string) error { return unix.UtimesNano(path, []unix.Timespec{{Sec: 1}, {Sec: int64(n)}}) })
		}},
		{"setxattr", func(a actor) error {
			return a.attrs(name, func(path string) error { return unix.Setxattr(path, fmt.Sprint("user.k", n%2), []byte(text), 0) })
		}},
		{"removexattr", func(a actor) error {
			return a.attrs(name, func(path string) error { return unix.Removexattr(path, "user.k0") })
		}},
	}
	c := changes[r.IntN(len(changes))]
	c.text = fmt.Sprintf("%s name=%q other=%q new=%q", c.text, name, other, made)
	return c
}

// A script is a tree, and changes to it of which a middle part is a step.
type script struct {
	setUp, before, step, after []change
	keepsStep, commits         bool
	// failed has the changes that a plain directory refuses.
	failed map[*change]bool
	want   map[string]string
}

func newScript(t *testing.T, seed uint64) *script {
	t.Helper()
	r := rand.New(rand.NewPCG(seed, 1))
	s := &script{keepsStep: seed%3 == 0, commits: seed%2 == 0, failed: map[*change]bool{}}
	model := actor{root: filepath.Join(scratchDir(t), "model")}
	play := func(n int) []change {
		changes := make([]change, n)
		for i := range changes {
			var names []string
			for name := range describeTree(t, model.root, false) {
				names = append(names, name)
			}
			slices.Sort(names)
			changes[i] = randomChange(r, names[1:])
			s.failed[&changes[i]] = changes[i].run(model) != nil
		}
		return changes
	}
	replay := func(parts ...[]change) {
		require.NoError(t, os.RemoveAll(model.root))
		require.NoError(t, os.Mkdir(model.root, 0o755))
		plant(t, model)
		for _, c := range slices.Concat(parts...) {
			_ = c.run(model)
		}
	}
	replay()
	s.setUp, s.before, s.step = play(10), play(7), play(6)
	if !s.keepsStep {
		replay(s.setUp, s.before)
	}
	s.after = play(6)
	s.want = describeTree(t, model.root, false)
	return s
}

func plant(t *testing.T, a actor) {
	t.Helper()
	for _, dir := range []string{"d", "e", "d/e"} {
		require.NoError(t, a.mkdir(dir))
	}
	for _, name := range []string{"a", "b", "d/a", "d/e/b"} {
		require.NoError(t, a.put(name, "the old content of "+name))
	}
}

func (s *script) String() string {
	var lines []string
	for _, part := range [][]change{s.before, s.step, s.after} {
		for i := range part {
			if !s.failed[&part[i]] {
				lines = append(lines, part[i].text)
			}
		}
		lines = append(lines, "--")
	}
	return strings.Join(lines, "\n")
}

func (s *script) play(t *testing.T, a actor, changes []change) {
	t.Helper()
	for i := range changes {
		err := changes[i].run(a)
		require.Equal(t, s.failed[&changes[i]], err != nil, "%s: %v\n%s", changes[i].text, err, s)
	}
}

// run plays the script, and sets *decided just before it asks for a commit.
func (s *script) run(t *testing.T, w *world, decided *bool) {
	t.Helper()
	tx := w.begin(Options{Tree: true, Keep: true})
	s.play(t, actor{w.root, tx}, s.before)
	step, err := tx.Step()
	require.NoError(t, err)
	s.play(t, actor{w.root, step}, s.step)
	s.end(t, step, s.keepsStep)
	s.play(t, actor{w.root, tx}, s.after)
	*decided = s.commits
	s.end(t, tx, s.commits)
	require.NoError(t, tx.End())
}

func (s *script) end(t *testing.T, tx *Txn, commit bool) {
	t.Helper()
	end := tx.Commit
	if !commit {
		end = func() (Result, error) { return tx.Rollback(nil) }
	}
	result, err := end()
	require.NoError(t, err, "%s", s)
	require.Empty(t, result.Left, "%s", s)
}

// crashAt plays a script that crashes at its nth step, and reports whether it has so many.
func (s *script) crashAt(t *testing.T, n int) bool {
	t.Helper()
	w := newWorld(t)
	defer w.close()
	plant(t, actor{root: w.root})
	for _, c := range s.setUp {
		_ = c.run(actor{root: w.root})
	}
	before := describeTree(t, w.root, true)
	var decided bool
	crashed := w.crashing(n, func() { s.run(t, w, &decided) })
	if crashed {
		w.restart(n%2 == 0)
		// The first recovery dies too, at a step that varies.
		if w.crashing(1+n*7%23, w.recover) {
			w.restart(false)
			w.recover()
		}
	}
	w.requireEmptyJournal()
	require.NotContains(t, w.logged.String(), "level=", "crash %d\n%s", n, s)
	after := describeTree(t, w.root, true)
	if !decided || crashed && fmt.Sprint(after) == fmt.Sprint(before) {
		require.Equal(t, before, after, "crash %d\n%s", n, s)
	} else {
		require.Equal(t, s.want, describeTree(t, w.root, false), "crash %d\n%s", n, s)
	}
	return crashed
}

func TestACrashAtAnyStepLeavesAllOrNothing(t *testing.T) {
	for seed := range uint64(*seeds) {
		s := newScript(t, seed)
		for n := 1; s.crashAt(t, n); {
			n++
		}
	}
}

func TestRandomScriptsMatchAPlainDirectory(t *testing.T) {
	for seed := range uint64(*seeds * 20) {
		newScript(t, 1000+seed).crashAt(t, -1)
	}
}

func TestASnapshotCoversWhateverHappensToItsName(t *testing.T) {
	for seed := range uint64(*seeds * 10) {
		w, r := newWorld(t), rand.New(rand.NewPCG(seed, 2))
		plain := actor{root: w.root}
		plant(t, plain)
		tx := w.begin(Options{})
		for _, name := range []string{"a", "new"} {
			require.NoError(t, tx.Snapshot(context.Background(), name, 0o22))
		}
		for range 8 {
			_ = randomChange(r, []string{"a", "b", "new"}).run(plain)
		}
		_ = plain.put("new", "made by the job")
		w.rollBack(tx)
		if info, err := os.Lstat(plain.path("a")); err != nil || !info.IsDir() {
			require.Equal(t, "the old content of a", w.read("a"))
		}
		require.NoFileExists(t, plain.path("new"))
		w.close()
	}
}
