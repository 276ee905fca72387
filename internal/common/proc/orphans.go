package proc

import "slices"

// Orphans returns the processes that may descend from one without being in its tree,
// because a parent in between has exited. Linux gives such a process to an ancestor,
// so they are among the ancestors' younger children, and the descendants of those.
func (l *Look) Orphans(id ID) (pids []int) {
	self, err := ReadStat(id.PID)
	lineage := Lineage(id.PID)
	if err != nil || len(lineage) == 0 {
		return nil
	}
	var tree []int
	for _, ancestor := range lineage[1:] {
		tree = append(tree, Children(ancestor.PID)...)
	}
	for ; len(tree) > 0; tree = tree[1:] {
		st, err := ReadStat(tree[0])
		if err != nil || st.Start < id.Start || slices.Contains(lineage, st.ID) {
			continue
		}
		// A process that cannot be inspected stops a proof, so it needs some sign of kinship.
		if _, known := l.Program(st.PID); known || st.Group == self.Group && st.Parent != self.Parent {
			pids = append(pids, st.PID)
		}
		tree = append(tree, Children(st.PID)...)
	}
	return pids
}

// possibleHeirs returns those of the processes that cannot be inspected which may
// have inherited a channel from its users, such as the sudo in a pipeline. They are the
// users' children and siblings, and the younger members of their process groups.
func possibleHeirs(closed []int, users []descriptor) (heirs []int) {
	family, groups, ancestors := map[int]bool{}, map[int]uint64{}, map[int]bool{}
	for _, d := range users {
		st, err := ReadStat(d.pid)
		if err != nil {
			continue
		}
		family[d.pid] = true
		family[st.Parent] = family[st.Parent] || st.Parent > 1
		if oldest, known := groups[st.Group]; !known || st.Start < oldest {
			groups[st.Group] = st.Start
		}
		for _, id := range Lineage(d.pid) {
			ancestors[id.PID] = true
		}
	}
	for _, pid := range closed {
		st, err := ReadStat(pid)
		if err != nil || ancestors[pid] {
			continue
		}
		if oldest, grouped := groups[st.Group]; family[st.Parent] || grouped && st.Start >= oldest {
			heirs = append(heirs, pid)
		}
	}
	return heirs
}
