package report

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"dsfs/internal/common/ctl"
)

// Versions writes versions as a table.
func Versions(w io.Writer, versions []ctl.Version) error {
	table := [][]string{{"ID", "TIME", "WHY", "BY", "SIZE", "PATH"}}
	for _, v := range versions {
		why := v.Why
		if v.Offset > 0 {
			why += " append"
		}
		table = append(table, []string{
			v.ID, v.Time.Local().Format(time.DateTime), Cell(why), changer(v), strconv.FormatInt(v.Size, 10), Cell(exactPath(v.Path, v.PathEncoded)),
		})
	}
	return Table(w, table)
}

// changer says what made a path lose a version.
func changer(v ctl.Version) string {
	switch {
	case v.Job != "":
		return fmt.Sprintf("job %s (uid %d)", ctl.Escape(v.Job), v.UID)
	case v.Program != "":
		return fmt.Sprintf("%s (uid %d)", ctl.Escape(v.Program), v.UID)
	}
	return fmt.Sprint("uid ", v.UID)
}

func exactPath(path string, encoded ctl.Text) string {
	if encoded != "" {
		return string(encoded)
	}
	return path
}

// Undo writes a line for each path that an undo has changed, or would change.
func Undo(w io.Writer, changes []ctl.UndoChange, dryRun bool) error {
	for _, c := range changes {
		verb := c.Effect
		if dryRun {
			verb = "would " + verb[:len(verb)-1] // restored and removed
		}
		line := verb + " " + ctl.Quote(exactPath(c.Path, c.PathEncoded))
		if c.ID != "" {
			line += " from version " + c.ID
		}
		if _, err := fmt.Fprintln(w, line); err != nil {
			return err
		}
	}
	return nil
}
