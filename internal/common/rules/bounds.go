package rules

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"dsfs/internal/common/cli"
)

const day = 24 * time.Hour

// Bounds limit the versions that a backing directory keeps. Unlike Settings, they are
// stored with the data.
type Bounds struct {
	Time KeepTime
	Size KeepSize
}

// DefaultBounds are in force until others are set.
var DefaultBounds = Bounds{Time: KeepTime(7 * day), Size: KeepSize{Percent: 10}}

// Declare makes each bound a flag.
func (b *Bounds) Declare(flags *pflag.FlagSet) {
	flags.Var(&b.Time, "keep-time", "how long versions are kept, such as 12h or 30d")
	flags.Var(&b.Size, "keep-size", "how much room versions may take, such as 500M, or 10% of the filesystem")
}

// IsBound reports whether an assignment is for Bounds.With, and not for Settings.With.
func IsBound(assignment string) bool { return strings.HasPrefix(assignment, "keep-") }

// With returns the bounds as changed by assignments such as keep-time=30d.
func (b Bounds) With(assignments []string) (Bounds, error) {
	err := assign(b.Declare, assignments)
	return b, err
}

// Assignments returns what With takes to make these bounds.
func (b Bounds) Assignments() []string {
	return []string{"keep-time=" + b.Time.String(), "keep-size=" + b.Size.String()}
}

// Status returns the bounds as lines of .ctl/status.
func (b Bounds) Status() [][2]string {
	return [][2]string{{"keep_time", b.Time.String()}, {"keep_size", b.Size.String()}}
}

// KeepTime is how long a version is kept. It is a pflag.Value.
type KeepTime time.Duration

// Type implements pflag.Value.
func (KeepTime) Type() string { return "duration" }

func (t KeepTime) String() string {
	d := time.Duration(t)
	if d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return d.String()
}

// Set refuses 0, which means "for ever" to other flags and would here remove every version.
func (t *KeepTime) Set(text string) error {
	d, err := cli.ParseDuration(text)
	if err != nil {
		return err
	}
	if d == 0 {
		return errors.New("give a time of more than 0, such as 1h or 3650d")
	}
	*t = KeepTime(d)
	return nil
}

// KeepSize is the room that versions may take: a share of the filesystem if Percent
// is set, and otherwise Bytes. It is a pflag.Value.
type KeepSize struct {
	Bytes   int64
	Percent float64
}

// Of returns the room in bytes, on a filesystem of the given size.
func (s KeepSize) Of(filesystem int64) int64 {
	return s.Bytes + int64(float64(filesystem)*s.Percent/100)
}

// Type implements pflag.Value.
func (KeepSize) Type() string { return "size" }

func (s KeepSize) String() string {
	if s.Percent > 0 {
		return strconv.FormatFloat(s.Percent, 'f', -1, 64) + "%"
	}
	n, unit := s.Bytes, ""
	for _, prefix := range []string{"k", "M", "G", "T"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, prefix
	}
	return strconv.FormatInt(n, 10) + unit
}

// Set implements pflag.Value.
func (s *KeepSize) Set(text string) error {
	if digits, isShare := strings.CutSuffix(text, "%"); isShare {
		if percent, err := strconv.ParseFloat(digits, 64); err == nil && percent >= 0 && percent <= 100 {
			*s = KeepSize{Percent: percent}
			return nil
		}
	} else if bytes, ok := cli.ParseSize(text); ok {
		*s = KeepSize{Bytes: bytes}
		return nil
	}
	return errors.New("give a size (500M, 2G) or a share of the filesystem (10%)")
}
