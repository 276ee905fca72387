package jobs_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"dsfs/e2e/internal/rig"
)

func TestJobsWithRandomDatasetsNeitherDeadlockNorLoseUpdates(t *testing.T) {
	t.Parallel()
	const jobs, runs, datasets = 16, 96, 5
	m := rig.Options{Deadline: 10 * time.Minute}.Mount(t)
	random := rand.New(rand.NewPCG(1, 2))
	scripts, want := make([]string, jobs), make([]int, datasets)
	for run := range runs {
		var flags, updates string
		for _, d := range random.Perm(datasets)[:1+random.IntN(datasets)] {
			if random.IntN(4) == 0 {
				flags += fmt.Sprint(" --shr ", d)
				updates += fmt.Sprintf(`read n <%d; `, d)
			} else {
				flags += fmt.Sprint(" --old ", d)
				updates += fmt.Sprintf(`read n <%d; echo $((n+1)) 1<>%[1]d; `, d)
				want[d]++
			}
		}
		scripts[run%jobs] += fmt.Sprintf("dsfs run%s -- sh -ec '%s'\n", flags, updates)
	}
	for d := range datasets {
		m.Write(fmt.Sprint(d), "0\n")
	}
	var shells []*rig.Process
	for _, script := range scripts {
		shells = append(shells, m.Within(10*time.Minute).StartSh(script))
	}
	for _, sh := range shells {
		sh.Wait().OK()
	}
	for d, n := range want {
		assert.Equal(t, fmt.Sprintln(n), m.Read(fmt.Sprint(d)))
	}
}

// A call reads or rewrites a file, or renames it onto another. Its output is the
// content read or written, or "" if there was no such file.
type call struct {
	verb     string
	file, to int
	content  string
}

type files [3]string

var filesModel = porcupine.Model{
	Init: func() any { return files{} },
	Step: func(state, input, output any) (bool, any) {
		now, c := state.(files), input.(call)
		switch c.verb {
		case "write":
			now[c.file] = c.content
		case "rename":
			if now[c.file] == "" {
				return output == "", now
			}
			now[c.file], now[c.to] = "", now[c.file]
		case "read":
			return output == now[c.file], now
		}
		return output == c.content, now
	},
}

func (c call) do(m *rig.Mount) (output string, err error) {
	path := m.Path(fmt.Sprint(c.file))
	switch c.verb {
	case "write":
		return c.content, writeInHalves(path, c.content)
	case "rename":
		output, err = c.content, unix.Rename(path, m.Path(fmt.Sprint(c.to)))
	case "read":
		var data []byte
		data, err = os.ReadFile(path)
		if err == nil && len(data) == 0 {
			return "", errors.New("read a file that was created or truncated, but not yet written")
		}
		output = string(data)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return output, err
}

func writeInHalves(path, content string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, first := io.WriteString(f, content[:len(content)/2])
	_, second := io.WriteString(f, content[len(content)/2:])
	return errors.Join(first, second, f.Close())
}

func TestReadsWritesAndRenamesAreLinearizable(t *testing.T) {
	t.Parallel()
	rig.Modes(t, func(t *testing.T, m *rig.Mount) {
		histories, start := make([][]porcupine.Operation, 6), time.Now()
		rig.Together(t, len(histories), func(client int) error {
			random := rand.New(rand.NewPCG(3, uint64(client)))
			for i := range 120 {
				pair := random.Perm(len(files{}))
				c := call{
					verb: []string{"read", "read", "write", "rename"}[random.IntN(4)], file: pair[0], to: pair[1],
					content: strings.Repeat(fmt.Sprintf("%d.%d ", client, i), 1+random.IntN(3)),
				}
				began := time.Since(start)
				output, err := c.do(m)
				if err != nil {
					return fmt.Errorf("%s: %w", c.verb, err)
				}
				histories[client] = append(histories[client],
					porcupine.Operation{ClientId: client, Input: c, Output: output, Call: int64(began), Return: int64(time.Since(start))})
			}
			return nil
		})
		require.False(t, t.Failed(), "the history is incomplete")
		require.Equal(t, porcupine.Ok, porcupine.CheckOperationsTimeout(filesModel, slices.Concat(histories...), time.Minute))
	})
}
