package store

import (
	"encoding/json"
	"path"

	"dsfs/internal/proc"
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

// members returns how to find the processes of a journalled job on this host.
func (a *Allocation) members() proc.Members {
	members := proc.Members{Marks: []uint64{a.intent.Job.Mark}, UID: a.intent.Job.User.UID}
	var list memberList
	data, _ := a.store.state.dir.ReadFile(path.Join(a.dir, membersFile)) // a short job has none
	if json.Unmarshal(data, &list) == nil && list.Realm != "" && list.Realm == proc.Realm() {
		members.Known = list.Processes
	}
	return members
}
