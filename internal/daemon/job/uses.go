package job

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
	"dsfs/internal/common/ctl"
	"dsfs/internal/daemon/activity"
	"dsfs/internal/daemon/restart"
)

// writable returns the datasets that the job has declared OLD.
func (j *job) writable() []string {
	return slices.DeleteFunc(slices.Clone(j.exclusive), func(name string) bool { return path.Base(name) == turnName })
}

func howOf(dd ctl.DD) restart.How {
	if dd.Status == dataset.Mod {
		return restart.Appended
	}
	return restart.Updated
}

// ownNames returns the datasets that a step has named itself.
func (j *job) ownNames() (names []string) {
	for _, d := range j.declared() {
		names = append(names, restart.Encode(d.Name))
	}
	if output := j.ownOutput(); output != "" {
		names = append(names, output)
	}
	return names
}

// ownOutput returns the dataset that the job's script emptied to be the step's
// standard output, if any. A restart's script empties it again.
func (j *job) ownOutput() string {
	if j.identity().Appends {
		return ""
	}
	return restart.Encode(j.printsTo())
}

// printsTo returns the dataset that the job's script made the step's standard output, if
// any. One that has standard error too is only a log, which dsfs run writes to as well.
func (j *job) printsTo() string {
	id := j.identity()
	if id.Logs || string(id.Output) == j.stepOf.output || dataset.CheckName(string(id.Output)) != nil {
		return ""
	}
	return string(id.Output)
}

// appendsTo is printsTo for a dataset that the script did not empty.
func (j *job) appendsTo() string {
	if !j.identity().Appends {
		return ""
	}
	return j.printsTo()
}

// did returns what the step's processes did to each file. What it was given to append to
// counts if that was declared by its own name, or else only with logs.
func (j *job) did(logs bool) map[string]activity.Use {
	did := j.activity.Uses()
	if name := j.appendsTo(); name != "" && did != nil && (logs || j.step.Uses[restart.Encode(name)] != nil) {
		did[name] = activity.Append
	}
	return did
}

// usesAtStart returns the datasets that a step could change, as they are before it does.
func (j *job) usesAtStart() map[string]*restart.Use {
	uses, look := map[string]*restart.Use{}, newLook(j.m.Store)
	for name, use := range j.stepOf.held {
		// A whole tree takes long to read, and the step may use little of it.
		if !j.isDirectory(name) {
			use.Before = look(name)
		}
		uses[name] = &use
	}
	if j.spec.Atomic != nil && uses["."] == nil { // it may change any file
		uses["."] = &restart.Use{}
	}
	for _, name := range j.ownNames() {
		uses[name] = &restart.Use{How: j.stepOf.held[name].How, Undoable: j.stepOf.undoes(name)}
		if j.isDirectory(name) && !slices.Contains(j.exclusive, restart.Decode(name)) {
			uses[name].How = restart.Read
		} else {
			uses[name].Before = look(name)
		}
	}
	for i, dd := range j.spec.DDs {
		if dd.Status == dataset.Mod {
			uses[restart.Encode(j.datasets[i])].How = restart.Appended
		}
	}
	return uses
}

func (j *job) isDirectory(name string) bool {
	st, err := j.m.Store.Stat(restart.Decode(name))
	return err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
}

// undoes reports whether the job's own abnormal end restores or deletes a dataset.
func (r *restartable) undoes(name string) bool {
	for held, use := range r.held {
		if use.Undoable && within(restart.Decode(held), restart.Decode(name)) {
			return true
		}
	}
	return false
}

// within reports whether a dataset is dir, or lies beneath it.
func within(dir, name string) bool {
	_, beneath := ctl.Beneath(dir, name)
	return beneath || dir == "."
}

// finishUses completes a step's Uses with what its processes really did. The caller
// has the run's mu.
func (j *job) finishUses(look restart.Look) {
	uses, own, did := j.step.Uses, j.ownNames(), j.did(false)
	checkpoint := j.stepOf.Checkpoint()
	for _, name := range slices.Collect(maps.Keys(uses)) {
		u, plain := uses[name], restart.Decode(name)
		first, used := did[plain]
		beneath, complete := usedBeneath(did, plain)
		if !slices.Contains(own, name) && !used && len(beneath) == 0 && complete {
			delete(uses, name) // whoever changed it, this step did not
			continue
		}
		if u.Before != restart.Unknown || !complete {
			u.After = look(name)
		}
		switch {
		case !complete && !used:
			u.How = restart.Updated
		case u.Before == restart.Unknown || u.After.IsTree():
			u.How = restart.Read
			if !u.Before.Same(u.After) {
				j.addFiles(beneath, checkpoint, look)
			}
		case u.How == restart.Appended && u.After != restart.Absent:
		case name == j.ownOutput(), used && (first == activity.Replace || first == activity.Remove), u.How == restart.Appended && !used:
			u.How = restart.Rewritten
		default:
			u.How = restart.Updated
		}
	}
}

// usedBeneath returns the files that a step used beneath a directory. complete is
// false if it wrote too many to list.
func usedBeneath(did map[string]activity.Use, dir string) (files map[string]activity.Use, complete bool) {
	files, complete = map[string]activity.Use{}, true
	for name, use := range did {
		clean, some := strings.CutSuffix(name, "/")
		beneath, above := within(dir, clean), within(clean, dir)
		if some && use != activity.Read && (beneath || above) {
			complete = false
		} else if beneath && !some && name != dir {
			files[name] = use
		}
	}
	return files, complete
}

// addFiles gives a step a Use for each of some files that it did not name.
func (j *job) addFiles(files map[string]activity.Use, checkpoint map[string]restart.State, look restart.Look) {
	for plain, use := range files {
		name := restart.Encode(plain)
		if j.step.Uses[name] != nil {
			continue
		}
		u := &restart.Use{How: restart.Read, Undoable: j.stepOf.undoes(name)}
		j.step.Uses[name] = u
		if use == activity.Read {
			continue
		}
		u.Before, u.After, u.How = checkpoint[name], look(name), restart.Updated
		switch use {
		case activity.Create:
			u.Before = restart.Absent
		case activity.Replace, activity.Remove:
			u.How = restart.Rewritten
		}
		// The checkpoint may be out of date, so the dataset must never be cut back to it.
		if size, _, _ := u.Before.File(); size == 0 && use != activity.Create {
			u.Before = restart.Unknown
		}
	}
}

// addUndeclared records the files that a step changed, though neither it nor its job
// declared them. Their earlier states are unknown, so a restart cannot take that back.
func (j *job) addUndeclared() {
	const clockTick = 20 * time.Millisecond
	did := j.did(true)
	for _, plain := range slices.Sorted(maps.Keys(did)) {
		name, use := restart.Encode(plain), did[plain]
		if use != activity.Update && use != activity.Append || j.step.Covers(name) {
			continue
		}
		// A database opens its file for update even to read it.
		st, err := j.m.Store.Stat(plain)
		if err == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && time.Unix(st.Ctim.Unix()).After(j.granted.Add(-clockTick)) {
			j.step.AddUndeclared(name, use == activity.Append)
		}
	}
}

// checkpointNames returns the datasets that must not change if the step is to be skipped.
func (j *job) checkpointNames() []string {
	names := j.ownNames()
	for name, use := range j.stepOf.held {
		if use.Undoable {
			names = append(names, name)
		}
	}
	for name, use := range j.step.Uses {
		if use.After != restart.Unknown {
			names = append(names, name)
		}
	}
	return names
}
