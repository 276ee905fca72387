package store

import (
	"encoding/json"
	"path"
	"strings"

	"dsfs/internal/common/proc"
)

// membersFile, in an allocation's directory, lists processes of the job. It is
// not flushed, since they do not outlive a power cut either.
const membersFile = "members"

type memberList struct {
	// Realm is the proc.Realm of the daemon that wrote the list.
	Realm     string    `json:"realm"`
	Processes []proc.ID `json:"processes"`
}

// NoteMembers tells recovery of processes of a running job that may bear no mark.
func NoteMembers(a *Allocation, known []proc.ID) error {
	if a.dir == "" {
		return nil
	}
	data, err := json.Marshal(memberList{Realm: proc.Realm(), Processes: known})
	if err != nil {
		return err
	}
	name := path.Join(a.dir, membersFile)
	if err := a.store.state.dir.WriteFile(name+".new", data, 0o600); err != nil {
		return err
	}
	return a.store.state.dir.Rename(name+".new", name)
}

// killMembers kills the processes that NoteMembers listed, and their descendants.
//
// It spares those of another system, even one on this machine. Their mount is
// fenced, and if its daemon is frozen they cannot die: closing a file waits for it.
func (a *Allocation) killMembers() {
	st := &a.store.state
	if st.system != "" && a.system != "" && !strings.HasPrefix(a.dir, st.ownName+"/") {
		return
	}
	var list memberList
	data, _ := st.dir.ReadFile(path.Join(a.dir, membersFile)) // a short job has none
	if json.Unmarshal(data, &list) == nil && list.Realm != "" && list.Realm == proc.Realm() {
		proc.Members{Marks: []uint64{a.intent.Job.Mark}, Known: list.Processes, UID: a.intent.Job.User.UID}.Kill()
	}
}
