package activity

import (
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"dsfs/internal/daemon/handover"
)

// A Use is what a call does with a file.
type Use uint8

// The uses of a file.
const (
	Read Use = iota
	Remove
	// Update both reads and writes.
	Update
	// Append writes, and keeps content that it does not read.
	Append
	// Replace discards the earlier content, and Create finds none.
	Replace
	Create
)

// UseOf returns what an open of an existing file does, from the flags of open(2).
func UseOf(flags int) Use {
	switch access := flags & unix.O_ACCMODE; {
	case flags&unix.O_TRUNC != 0:
		return Replace
	case access == unix.O_RDONLY:
		return Read
	case access == unix.O_WRONLY:
		return Append
	}
	return Update
}

// writes reports whether the use leaves a file with new content.
func (u Use) writes() bool { return u > Remove }

// These limits keep one job's entry from pushing many others out of the history.
const (
	// maxNames and maxBytes bound the files in a list.
	maxNames, maxBytes = 1000, 64 << 10
	// maxDirectories bounds the directories that stand for further files.
	maxDirectories = 100
)

// files are those that one run has used.
type files struct{ read, wrote list }

// A list has names, each with its first use. A name that ends with a slash stands
// for some of the files beneath that directory.
type list struct {
	uses               map[string]Use
	bytes, directories int
	// call numbers the present call, and addedBy has the one that added each name.
	call    uint64
	addedBy map[string]uint64
	kept    kept
}

func (f *files) note(use Use, name string) {
	first, written := f.wrote.uses[name]
	// What the job made from nothing is no input, and if it removes that again, no output.
	if (use == Read || use == Update) && (!written || first < Replace && first != Remove) {
		f.read.add(name, Read)
	}
	if use == Remove && first == Create {
		f.wrote.remove(name)
	} else if use != Read {
		f.wrote.add(name, use)
	}
}

func (f *files) rename(from, to string, isDir, replaced bool) {
	if isDir {
		f.renameDirectory(from, to)
		return
	}
	f.note(Read, from)
	f.note(Remove, from)
	if replaced {
		f.note(Replace, to)
	} else {
		f.note(Create, to)
	}
}

func (f *files) renameDirectory(from, to string) {
	for _, name := range slices.Collect(maps.Keys(f.wrote.uses)) {
		if rest, ok := strings.CutPrefix(name, from+"/"); ok {
			use := f.wrote.uses[name]
			f.wrote.remove(name)
			f.wrote.add(to+"/"+rest, use)
		}
	}
	f.wrote.add(to+"/", Append)
}

func (f *files) lists() (read, wrote []string) {
	return slices.Sorted(maps.Keys(f.read.uses)), slices.Sorted(maps.Keys(f.wrote.uses))
}

func (l *list) add(name string, use Use) {
	if _, known := l.uses[name]; known {
		return
	}
	full := len(l.uses)-l.directories >= maxNames || l.bytes+len(name) > maxBytes
	if full && !strings.HasSuffix(name, "/") {
		l.add(path.Dir(name)+"/", Append)
		return
	}
	if strings.HasSuffix(name, "/") && l.directories >= maxDirectories && name != "./" {
		l.add("./", Append)
		return
	}
	l.enter(name, use, l.call)
	l.kept.add(name, use, l.call)
}

func (l *list) enter(name string, use Use, call uint64) {
	if l.uses == nil {
		l.uses, l.addedBy, l.kept.records = map[string]Use{}, map[string]uint64{}, map[string]*handover.Record{}
	}
	l.uses[name], l.addedBy[name] = use, call
	l.bytes += len(name)
	if strings.HasSuffix(name, "/") {
		l.directories++
	}
}

func (l *list) remove(name string) {
	l.kept.remove(name)
	delete(l.uses, name)
	delete(l.addedBy, name)
	l.bytes -= len(name)
	if strings.HasSuffix(name, "/") {
		l.directories--
	}
}
