package supervise

import (
	"debug/elf"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"dsfs/internal/common/launch"
)

const (
	// statusTimedOut is the one that timeout(1) gives.
	statusTimedOut = 124
	// statusCOBOLError is the one with which GnuCOBOL's run-time errors end a program.
	statusCOBOLError = 1
	// maxWarningRC is the highest status that batch programs use by convention.
	maxWarningRC = 16
)

// Statuses says which exit statuses are a normal end. In the zero value only 0 is.
type Statuses struct {
	// Max is the highest normal status, unless List is set.
	Max int
	// List has all the normal statuses.
	List []int
}

// ParseStatuses reads a list such as "0,4" or "0,2-4".
func ParseStatuses(text string) (list []int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		first, last, isRange := strings.Cut(item, "-")
		if !isRange {
			last = first
		}
		low, lowErr := strconv.ParseUint(strings.TrimSpace(first), 10, 8)
		high, highErr := strconv.ParseUint(strings.TrimSpace(last), 10, 8)
		if lowErr != nil || highErr != nil || low > high {
			return nil, fmt.Errorf("%q is not an exit status; list numbers up to %d, as in 0,4 or 0,2-4", item, math.MaxUint8)
		}
		for status := low; status <= high; status++ {
			list = append(list, int(status))
		}
	}
	return list, nil
}

func (s Statuses) normal(status int) bool {
	if s.List != nil {
		return slices.Contains(s.List, status)
	}
	return status <= s.Max
}

// hint returns how to make an abnormal status normal, if it may be only a warning.
func (s Statuses) hint(status int) string {
	if s.normal(status) || status == 0 || status > maxWarningRC {
		return ""
	}
	var list []string
	for other := range math.MaxUint8 + 1 {
		if other == status || s.normal(other) {
			list = append(list, strconv.Itoa(other))
		}
	}
	return fmt.Sprintf("if exit status %d is only a warning, give --ok-rc %s to make it a normal end", status, strings.Join(list, ","))
}

// hidesCOBOLError reports whether --max-rc, which was given for a higher status,
// would let a run-time error of the command pass as a warning.
func (s Statuses) hidesCOBOLError(status int, argv []string) bool {
	return status == statusCOBOLError && s.List == nil && s.Max > status && RunsCOBOL(argv)
}

// RunsCOBOL reports whether a command line names a program that GnuCOBOL has compiled.
func RunsCOBOL(argv []string) bool {
	return slices.ContainsFunc(launch.Code(argv, "", os.Environ()), isCOBOL)
}

func isCOBOL(path string) bool {
	program, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer program.Close()
	libraries, _ := program.ImportedLibraries() // a damaged program has none
	return slices.ContainsFunc(libraries, func(name string) bool { return strings.HasPrefix(name, "libcob.") })
}
