package ctl

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// StatDir is the control directory that describes datasets without waiting.
	// Where the storage does not answer promptly, it fails with ETIMEDOUT.
	StatDir = "stat"
	// HistoryFile reads as the history. A query written to it first narrows that.
	HistoryFile = "history"
)

// An Identity is the content of a file in StatDir. It tells whether two names are one
// file, and how the file came to be. A directory's is zero.
type Identity struct {
	Inode    uint64    `json:"inode"`
	Links    uint64    `json:"links"`
	Modified time.Time `json:"modified"`
	// Writer is set if the daemon remembers that the last write was outside any job.
	Writer *Writer `json:"writer,omitempty"`
}

// A Writer is a program that wrote a file.
type Writer struct {
	Program string    `json:"program"`
	UID     uint32    `json:"uid"`
	Time    time.Time `json:"time"`
}

// Identify describes a dataset, without waiting for it or for stuck storage.
func (m *Mount) Identify(name string) (id Identity, err error) {
	path := m.Control(filepath.Join(StatDir, name))
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return id, err
	}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &id)
	}
	return id, err
}

// inspectPath is Canonical, but reads the links inside a dsfs mount from its
// StatDir. A call that reached stuck storage could not even be killed. A name for
// which the storage does not answer is taken not to be a link.
func inspectPath(path string) (string, error) {
	const maxLinks = 40
	mounts, err := Mounts()
	if err != nil {
		return "", err
	}
	rest, err := absolute(path)
	if err != nil {
		return "", err
	}
	resolved, stuck := "/", false
	for links := 0; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		resolved = filepath.Join(resolved, element)
		link := resolved
		if root := rootOf(mounts, resolved); root != "" {
			name, _ := Beneath(root, resolved)
			if name == "." || stuck {
				continue
			}
			link = filepath.Join(root, Dir, StatDir, name)
		}
		switch target, err := os.Readlink(link); {
		case err == nil:
			links++
			if links > maxLinks {
				return "", &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
			}
			resolved, rest = filepath.Dir(resolved), target+"/"+rest
			if filepath.IsAbs(target) {
				resolved = "/"
			}
		case errors.Is(err, syscall.ETIMEDOUT):
			stuck = true
		case !errors.Is(err, syscall.EINVAL) && !errors.Is(err, fs.ErrNotExist):
			return "", explainDead(&fs.PathError{Op: "lstat", Path: resolved, Err: errors.Unwrap(err)})
		}
	}
	return resolved, nil
}
