package proc

import (
	"bytes"
	"slices"
)

// Include reports whether the process with a Lineage is one of the members.
func (m Members) Include(lineage []ID) bool {
	return slices.ContainsFunc(lineage, func(id ID) bool { return slices.Contains(m.Known, id) || bears(id.PID, m.Marks) })
}

// Dying reports whether a process has begun to exit, or has gone. Its children may have
// a new parent while Alive is still true.
func (id ID) Dying() bool {
	const flagsField, exiting = 9, 0x4 // as in proc_pid_stat(5), and PF_EXITING
	var buf [1024]byte
	data, err := readFile(statPath(id.PID), buf[:0])
	if err != nil {
		return true
	}
	st, err := parseStat(id.PID, data)
	afterName := bytes.Fields(data[bytes.LastIndexByte(data, ')')+1:]) // from field 3 on
	return err != nil || st.ID != id || len(afterName) <= flagsField-3 || number(afterName[flagsField-3], 10)&exiting != 0
}
