package dispose

import (
	"encoding/json"
	"path"

	"dsfs/internal/common/proc"
	"dsfs/internal/daemon/store"
)

// MembersFile lists processes of a job, in its transaction's directory. It is
// not flushed, since they do not outlive a power cut either.
const MembersFile = "members"

type memberList struct {
	// Realm is the proc.Realm of the daemon that wrote the list.
	Realm     string    `json:"realm"`
	Processes []proc.ID `json:"processes"`
}

// NoteMembers tells recovery of processes of a running job that may bear no mark.
func (a *Allocation) NoteMembers(known []proc.ID) error {
	if a.own == nil {
		return nil
	}
	data, err := json.Marshal(memberList{Realm: proc.Realm(), Processes: known})
	if err != nil {
		return err
	}
	private, name := store.Private(a.m.Store), path.Join(a.own.Dir(), MembersFile)
	if err := private.WriteFile(name+".tmp", data, 0o600); err != nil {
		return err
	}
	return private.Rename(name+".tmp", name)
}

// killMembers kills the processes that NoteMembers listed, and their descendants.
func (a *Allocation) killMembers() {
	var list memberList
	data, _ := store.Private(a.m.Store).ReadFile(path.Join(a.own.Dir(), MembersFile)) // a short job has none
	if json.Unmarshal(data, &list) == nil && list.Realm != "" && list.Realm == proc.Realm() {
		proc.Members{Marks: []uint64{a.job.Mark}, Known: list.Processes, UID: a.job.User.UID}.Kill()
	}
}
