package ctl

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/dataset"
)

// maxDDs is how many DDs one job may have. z/OS allows a step 3,273.
const maxDDs = 4096

// A Ref is a dataset, or a generation of a group.
type Ref struct {
	Dataset Text `json:"dataset"`
	// Generation, if set, makes Dataset a group. 0 is its newest generation.
	Generation *int `json:"generation,omitempty"`
	// All makes Dataset a group, and means all its generations as one file, newest
	// first. The daemon simply holds the group.
	All bool `json:"all,omitempty"`
}

// A DD is a dataset.DD whose generation is yet to be fixed. One with no Name is
// only a hold on a generation, SHR or OLD by its Status.
type DD struct {
	Name string `json:"name,omitempty"`
	Ref
	Status   dataset.Status      `json:"status"`
	Normal   dataset.Disposition `json:"normal"`
	Abnormal dataset.Disposition `json:"abnormal"`
}

// On returns the DD for the dataset called name.
func (dd DD) On(name string) dataset.DD {
	return dataset.DD{Name: dd.Name, Dataset: name, Status: dd.Status, Normal: dd.Normal, Abnormal: dd.Abnormal}
}

// Wrap names the DD in err.
func (dd DD) Wrap(err error) error {
	if err == nil || dd.Name == "" {
		return err
	}
	return fmt.Errorf("DD %s: %w", dd.Name, err)
}

// ParseDD parses NAME:STATUS[,NORMAL[,ABNORMAL]]=PATH, and fills in the default
// dispositions. The DD's Ref is left for Locate.
func ParseDD(text string) (dd DD, path string, err error) {
	spec, path, _ := strings.Cut(text, "=")
	name, disp, _ := strings.Cut(spec, ":")
	words := strings.Split(strings.ToLower(disp), ",")
	if path == "" || disp == "" || len(words) > 3 {
		return DD{}, "", fmt.Errorf("DD %q: write it as NAME:STATUS[,NORMAL[,ABNORMAL]]=PATH, or as NAME:instream, NAME:sysout or NAME:dummy", text)
	}
	words = append(words, "", "")
	dd = DD{Name: name, Status: dataset.Status(words[0]), Normal: disposition(words[1], dataset.Keep)}
	dd.Abnormal = disposition(words[2], dataset.Keep)
	if dd.Status == dataset.New {
		dd.Abnormal = disposition(words[2], dataset.Delete)
	}
	return dd, path, dd.On(path).Check()
}

func disposition(word string, fallback dataset.Disposition) dataset.Disposition {
	if word == "catlg" {
		return dataset.Keep
	}
	return cmp.Or(dataset.Disposition(word), fallback)
}

// CheckDDs reports why dds cannot be those of one job, whatever is on disk.
func CheckDDs(dds []DD) error {
	if len(dds) > maxDDs {
		return fmt.Errorf("a job may have %d DDs and relative generations; split it into steps", maxDDs)
	}
	written := map[string]bool{}
	for _, dd := range dds {
		if dd.Name == "" {
			continue
		}
		if err := dd.On("").Check(); err != nil {
			return err
		}
		writes := dd.Status == dataset.New || dd.Status == dataset.Mod
		if earlier, repeated := written[dd.Name]; repeated && (earlier || writes) {
			return dd.Wrap(errors.New("it is given twice, and a concatenation is read-only; make each part shr or old, or give each DD its own name"))
		}
		written[dd.Name] = writes
		if writes && dd.All {
			return dd.Wrap(errors.New("(*) is read-only; make it shr or old"))
		}
		if dd.Status == dataset.New && dd.Generation != nil && *dd.Generation <= 0 {
			return dd.Wrap(errors.New("a new generation is (+1); (0) and below are those that exist"))
		}
	}
	return nil
}

// ErrUnsigned is the error for GROUP(1), which could mean (+1) or (-1).
var ErrUnsigned = errors.New("a generation other than (0) needs a sign: (+1) is the next, and (-1) the one before the newest")

// Locate is Resolve for a path that may be BASE(0), BASE(-N), BASE(+N) or BASE(*).
// A file that has just such a name is taken as itself.
func (m *Mount) Locate(path string) (Ref, error) {
	var ref Ref
	if group, ok := strings.CutSuffix(path, "(*)"); ok && group != "" {
		if _, err := os.Lstat(path); err != nil {
			path, ref.All = group, true
		}
	}
	if group, n, signed := cutGeneration(path); group != "" {
		switch _, err := os.Lstat(path); {
		case err == nil:
		case signed:
			path, ref.Generation = group, &n
		case isGroup(group):
			return ref, fmt.Errorf("%s: %w", Quote(path), ErrUnsigned)
		}
	}
	name, err := m.Resolve(path)
	ref.Dataset = Text(name)
	return ref, err
}

// Generation returns the dataset that a relative generation means now, or in
// the job that this process belongs to.
func (m *Mount) Generation(ref Ref) (string, error) { return m.generation(ref, false) }

// Newest returns the last generation to have rolled into a group. Unlike (0), it
// moves on as the steps of a job add generations.
func (m *Mount) Newest(group Text) (string, error) {
	return m.generation(Ref{Dataset: group, Generation: new(0)}, true)
}

func (m *Mount) generation(ref Ref, latest bool) (string, error) {
	dd := DD{Ref: ref, Status: dataset.SHR, Normal: dataset.Keep, Abnormal: dataset.Keep}
	j, err := m.Submit(JobSpec{DDs: []DD{dd}, Locate: true, Latest: latest})
	if err != nil {
		return "", err
	}
	defer j.Close()
	return string(j.Datasets[0]), nil
}

// Hold adds a user's paths to what a job holds, with status SHR or OLD.
func (m *Mount) Hold(spec *JobSpec, status dataset.Status, paths []string) error {
	for _, path := range paths {
		switch ref, err := m.Locate(path); {
		case err != nil:
			return err
		case ref.Generation != nil:
			spec.DDs = append(spec.DDs, DD{Ref: ref, Status: status, Normal: dataset.Keep, Abnormal: dataset.Keep})
		case status == dataset.SHR:
			spec.SHR = append(spec.SHR, ref.Dataset)
		default:
			spec.OLD = append(spec.OLD, ref.Dataset)
		}
	}
	return nil
}

// cutGeneration returns no group unless path ends with a number in parentheses.
func cutGeneration(path string) (group string, n int, signed bool) {
	rest, closed := strings.CutSuffix(path, ")")
	open := strings.LastIndexByte(rest, '(')
	number := rest[open+1:]
	n, err := strconv.Atoi(number)
	if !closed || open < 1 || err != nil {
		return "", 0, false
	}
	return rest[:open], n, number == "0" || number[0] == '+' || number[0] == '-'
}

func isGroup(path string) bool {
	_, err := unix.Getxattr(path, dataset.LimitAttr, nil)
	return err == nil
}
