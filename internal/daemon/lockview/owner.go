package lockview

import (
	"cmp"

	"dsfs/enq"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/stuck"
	"dsfs/internal/daemon/waitgraph"
)

// An Owner is an enq.Owner, with what was too costly to learn when the request
// was made.
type Owner struct {
	enq.Owner
	// commandLine is for the owner's user and for root. Others see Command.
	commandLine               string
	appends, declared, atomic bool
}

// process is what a View has learned of one.
type process struct {
	exited       bool
	command, job string
}

// Owner describes who has a request now.
func (v *View) Owner(token enq.Token, recorded enq.Owner) Owner {
	o := Owner{Owner: recorded}
	r, state := v.t.Graph.Find(token)
	if r == nil {
		return o
	}
	thread := r.Thread
	if thread.TID != o.TID {
		thread = v.t.Describe(o.TID)
		o.PID, o.Command = thread.Process.PID, cmp.Or(o.Command, thread.Name)
	}
	o.appends, o.declared = state.Appends, r.Kind.IsJob() || r.Named
	o.atomic = state.Grows
	if o.PID == 0 {
		return o
	}
	p := v.process(thread.Process)
	if p.exited && state.File.Inode != 0 {
		if next := v.inheritor(r, state); next.PID != 0 {
			o.PID, o.TID, o.Command, p = next.PID, next.PID, next.Name, v.process(next.ID)
		}
	}
	if r.Command == "" {
		o.commandLine = p.command
	}
	o.Job = cmp.Or(o.Job, p.job)
	return o
}

func (v *View) process(id proc.ID) process {
	p, known := v.processes[id]
	if known {
		return p
	}
	graph := v.t.Graph
	p, _ = stuck.Ask(&v.t.Stuck, id, func() (p process, _ error) { // if it is stuck, nothing is known
		p.command = proc.CommandLine(id)
		p.exited = p.command == "" && !id.Alive()
		if !p.exited {
			for _, job := range graph.JobsOf(id.PID) {
				p.job = cmp.Or(p.job, job.Job)
			}
		}
		return p, nil
	})
	v.processes[id] = p
	return p
}

// inheritor finds a process that has the descriptor of a hold whose opener has
// exited, since that is the one that an operator must look at.
func (v *View) inheritor(r *waitgraph.Request, state waitgraph.State) (found proc.Stat) {
	if known := state.Inheritor; known.PID != 0 && !v.process(known.ID).exited {
		return known
	}
	users := v.usersOf(state.File)
	if state.Runs {
		users = v.mappersOf(state.File.Inode)
	}
	for _, pid := range users {
		// A process that opened the file itself has a descriptor for that reason.
		if st, err := proc.ReadStat(pid); err == nil && !v.t.Graph.Opened(st.ID, state.File) {
			found = st
			break
		}
	}
	v.t.Graph.Update(r, func(s *waitgraph.State) { s.Inheritor = found })
	return found
}

// usersOf searches /proc only once, however many holds have lost their opener.
func (v *View) usersOf(file proc.File) []int {
	if v.users == nil {
		t := v.t
		v.users, _ = stuck.Ask(&t.Stuck, proc.ID{}, func() (map[proc.File][]int, error) { // if it is stuck, none is known
			users := map[proc.File][]int{}
			for _, pid := range proc.All() {
				for _, o := range t.Inspector.Opens(pid, waitgraph.Inheritable, t.Graph.IsOpen) {
					users[o.File] = append(users[o.File], pid)
				}
			}
			return users, nil
		})
	}
	return v.users[file]
}

// mappersOf is usersOf for a file that is only run or mapped.
func (v *View) mappersOf(inode uint64) []int {
	if v.mappers == nil {
		t := v.t
		v.mappers, _ = stuck.Ask(&t.Stuck, proc.ID{}, func() (map[uint64][]int, error) { // if it is stuck, none is known
			mappers := map[uint64][]int{}
			for _, pid := range proc.All() {
				for inode := range t.Inspector.Mapped(pid) {
					mappers[inode] = append(mappers[inode], pid)
				}
			}
			return mappers, nil
		})
	}
	return v.mappers[inode]
}
