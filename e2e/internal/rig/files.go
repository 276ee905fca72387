package rig

import (
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// Path returns the absolute path of a name in the mount.
func (m *Mount) Path(name string) string { return filepath.Join(m.Root, name) }

// Write writes a file through the mount, making its directory if need be.
func (m *Mount) Write(name, content string) {
	m.tb.Helper()
	_, err := asUser(m.opts.UID, func() (struct{}, error) {
		if err := os.MkdirAll(filepath.Dir(m.Path(name)), 0o755); err != nil {
			return struct{}{}, err
		}
		return struct{}{}, os.WriteFile(m.Path(name), []byte(content), 0o644)
	})
	require.NoError(m.tb, err)
}

// Read reads a file through the mount.
func (m *Mount) Read(name string) string {
	m.tb.Helper()
	data, err := asUser(m.opts.UID, func() ([]byte, error) { return os.ReadFile(m.Path(name)) })
	require.NoError(m.tb, err)
	return string(data)
}

// Stored reads a file from the backing directory, which takes no enqueue.
func (m *Mount) Stored(name string) string {
	m.tb.Helper()
	data, err := os.ReadFile(filepath.Join(m.Backing, name))
	require.NoError(m.tb, err)
	return string(data)
}
