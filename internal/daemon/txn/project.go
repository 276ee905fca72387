package txn

import (
	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/store"
)

// Under project quotas, a directory that passes its project on to new files takes no
// file from another project. A rename or link then fails with EXDEV.

// acrossProjects runs a step that renames or links a file into the journal. If need be,
// the transaction's directory stops passing on its project, and so takes any file.
func (t *shared) acrossProjects(step func() error) error {
	err := step()
	if err != unix.EXDEV || !store.LeaveProject(t.dir) {
		return err
	}
	return step()
}

// copyProject puts the copy of a directory in the original's project, if there are any.
// The top directory of a project cannot be renamed back into a parent that is in another.
func copyProject(from, to place) {
	original, err := from.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return
	}
	defer unix.Close(original)
	copied, err := to.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return
	}
	defer unix.Close(copied)
	store.CopyProject(original, copied) // without it, its files are copied back and not renamed
}
