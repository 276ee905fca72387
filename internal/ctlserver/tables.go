package ctlserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"dsfs/internal/ctl"
	"dsfs/internal/report"
	"dsfs/internal/vfile"
)

func (o Options) status(vfile.Caller) (vfile.File, error) {
	var text vfile.Snapshot
	for _, line := range o.Status() {
		text = fmt.Appendf(text, "%s: %s\n", line[0], ctl.Escape(line[1]))
	}
	return text, nil
}

func (o Options) metrics(vfile.Caller) (vfile.File, error) {
	return vfile.Snapshot(o.Locks.Metrics()), nil
}

func (o Options) locksText(c vfile.Caller) (vfile.File, error) {
	var text bytes.Buffer
	err := report.Locks(&text, o.Locks.View(c).Locks(), time.Now())
	return vfile.Snapshot(text.Bytes()), err
}

func (o Options) contentionText(c vfile.Caller) (vfile.File, error) {
	var text bytes.Buffer
	err := report.Contention(&text, o.Locks.View(c).Contention(), time.Now())
	return vfile.Snapshot(text.Bytes()), err
}

func (o Options) locksJSON(c vfile.Caller) (vfile.File, error) {
	return array(o.Locks.View(c).Locks())
}

func (o Options) contentionJSON(c vfile.Caller) (vfile.File, error) {
	return array(o.Locks.View(c).Contention())
}

// array writes one row a line, so that grep works on it too.
func array[Row ctl.Lock | ctl.Contention](rows []Row) (vfile.File, error) {
	text := vfile.Snapshot("[")
	for i, row := range rows {
		line, err := json.Marshal(row)
		if err != nil {
			return nil, err
		}
		if i > 0 {
			text = append(text, ",\n"...)
		}
		text = append(text, line...)
	}
	return append(text, "]\n"...), nil
}
