package ctlserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/report"
	"dsfs/internal/common/rules"
	"dsfs/internal/daemon/handover"
	"dsfs/internal/daemon/vfile"
)

func (o Options) status(vfile.Caller) (vfile.Snapshot, error) {
	var text vfile.Snapshot
	for _, line := range o.Status() {
		text = fmt.Appendf(text, "%s: %s\n", line[0], ctl.Escape(line[1]))
	}
	return text, nil
}

func (o Options) metrics() func(vfile.Caller) (vfile.Snapshot, error) {
	jobs := &jobMetrics{log: o.History}
	return func(vfile.Caller) (vfile.Snapshot, error) {
		return slices.Concat(o.Locks.Metrics(), jobs.text(), takeoverMetrics(o.Memory.Shared())), nil
	}
}

func takeoverMetrics(shared *handover.Shared) []byte {
	const counter = "# HELP %s %s\n# TYPE %[1]s counter\n%[1]s %[3]d\n"
	text := fmt.Appendf(nil, counter, "dsfs_takeovers_total", "Times that the daemon has been replaced.", shared.Takeovers.Load())
	return fmt.Appendf(text, counter, "dsfs_upgrades_total", "Takeovers that were upgrades.", shared.Upgrades.Load())
}

func (o Options) locksText(c vfile.Caller) (vfile.Snapshot, error) {
	var text bytes.Buffer
	err := report.Locks(&text, o.Locks.View(c).Locks(), time.Now())
	return text.Bytes(), err
}

func (o Options) contentionText(c vfile.Caller) (vfile.Snapshot, error) {
	var text bytes.Buffer
	err := report.Contention(&text, o.Locks.View(c).Contention(), time.Now())
	return text.Bytes(), err
}

func (o Options) locksJSON(c vfile.Caller) (vfile.Snapshot, error) {
	return array(o.Locks.View(c).Locks())
}

func (o Options) contentionJSON(c vfile.Caller) (vfile.Snapshot, error) {
	return array(o.Locks.View(c).Contention())
}

func (o Options) rulesText(c vfile.Caller) (vfile.Snapshot, error) {
	var text bytes.Buffer
	err := report.Rules(&text, o.visibleRules(c))
	return text.Bytes(), err
}

func (o Options) rulesJSON(c vfile.Caller) (vfile.Snapshot, error) { return array(o.visibleRules(c)) }

// visibleRules hides each glob that names something in a directory that the caller cannot list.
func (o Options) visibleRules(c vfile.Caller) []ctl.Rule {
	var rows []ctl.Rule
	maySee := o.Sight.Now(c)
	add := func(source string, set *rules.Set) {
		for _, r := range set.Rules() {
			if dir, _ := doublestar.SplitPattern(r.Glob); !c.May(owner) && dir != "." && !maySee(dir+"/*") {
				r.Glob = ctl.HiddenName
			}
			rows = append(rows, ctl.Rule{Kind: r.Kind.String(), Glob: r.Glob, GlobEncoded: ctl.Exact(r.Glob), Source: source})
		}
	}
	stored, flags := o.Rules.Sources()
	add(ctl.SourceStored, stored)
	add(ctl.SourceFlag, flags)
	return rows
}

// array writes one row a line, so that grep works on it too.
func array[Row ctl.Lock | ctl.Contention | ctl.Rule](rows []Row) (vfile.Snapshot, error) {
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
