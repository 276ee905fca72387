package rig

import (
	"os"
	"slices"
	"strings"
)

// Log returns what the mount's daemons have logged.
func (m *Mount) Log() string {
	data, _ := os.ReadFile(m.logPath) // absent until the daemon starts
	return string(data)
}

// AllowLog permits warnings and errors that contain any of texts.
func (m *Mount) AllowLog(texts ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expected = append(m.expected, texts...)
}

// AwaitLog waits for a log line that contains text, permits it, and returns it.
func (m *Mount) AwaitLog(text string) (line string) {
	m.tb.Helper()
	m.AllowLog(text)
	Eventually(m.tb, text+" in the log", func() bool {
		for line = range strings.Lines(m.Log()) {
			if strings.Contains(line, text) {
				return true
			}
		}
		return false
	})
	return line
}

func (m *Mount) checkLog() {
	m.tb.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	for line := range strings.Lines(m.Log()) {
		alarming := strings.Contains(line, "level=WARN") || strings.Contains(line, "level=ERROR")
		// A slow machine can make any wait long. One that does not end fails its test anyway.
		alarming = alarming && !strings.Contains(line, `msg="long wait"`)
		if alarming && !slices.ContainsFunc(m.expected, func(text string) bool { return strings.Contains(line, text) }) {
			m.tb.Errorf("unexpected in the log: %s", line)
		}
	}
}
