package queue

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"dsfs/internal/common/ctl"
	"dsfs/internal/work/worker"
)

// setupGrace is how long a setup hook may go on once the queue is cleared. A
// brief one then finishes, and is torn down.
const setupGrace = 2 * time.Second

func (s *slot) setUp() (err error) {
	config := s.q.config
	if config.Setup == "" && config.Teardown == "" {
		return nil
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("the setup hook of worker %d failed: %w", s.number, err)
		}
	}()
	s.hookHost, err = s.startProcess()
	if err != nil || config.Setup == "" {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(s.ctx, func() { time.AfterFunc(setupGrace, cancel) })()
	path := s.dir.Path + "/env"
	if err := s.runHook(ctx, config.Setup, ctl.Text(worker.EnvSettings+"="+path)); err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	settings, err := parseSettings(string(text))
	s.env = append(s.env, settings...)
	return err
}

// parseSettings reads what a setup hook has written to $DSFS_ENV.
func parseSettings(text string) (settings []ctl.Text, err error) {
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSuffix(line, "\r")
		key, _, found := strings.Cut(line, "=")
		switch {
		case strings.TrimSpace(line) == "":
		case !found || key == "" || strings.ContainsAny(key, " \t") || strings.Contains(line, "\x00"):
			return nil, fmt.Errorf("line %d of $%s is not KEY=value: %s", i+1, worker.EnvSettings, ctl.Quote(line))
		default:
			settings = append(settings, ctl.Text(line))
		}
	}
	return settings, nil
}

// tearDown runs the teardown hook if wanted, and removes what the slot has made.
func (s *slot) tearDown(wanted bool) {
	if script := s.q.config.Teardown; wanted && script != "" {
		if err := s.runHook(context.Background(), script); err != nil {
			s.q.addProblem(fmt.Errorf("the teardown hook of worker %d failed: %w", s.number, err))
		}
	}
	if s.hookHost != nil {
		s.hookHost.Close()
	}
	if s.dir == nil {
		return
	}
	if err := s.dir.Remove(); err != nil {
		s.q.addProblem(fmt.Errorf("cannot remove the directory of worker %d: %w", s.number, err))
	}
}

func (s *slot) runHook(ctx context.Context, script ctl.Text, env ...ctl.Text) error {
	return s.q.runHook(ctx, s.hookHost, script, slices.Concat(s.env, env))
}

func (q *Queue) runHook(ctx context.Context, host Worker, script ctl.Text, env []ctl.Text) error {
	recipe := q.hooks
	recipe.Command = []ctl.Text{"/bin/sh", "-c", script}
	task := worker.Task{Recipe: &recipe, Env: env, DiscardOutput: q.config.DiscardOutput, Keep: true}
	result, output, err := host.Run(ctx, task, nil)
	if !output.Empty() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.done.notes.push(output)
		q.changed.Broadcast()
	}
	if result.Error != "" {
		return errors.New(result.Error)
	}
	return err
}

// cleanUp runs the cleanup hook, which finishes the queue.
func (q *Queue) cleanUp() {
	if q.config.Cleanup != "" {
		if err := q.runCleanup(); err != nil {
			q.addProblem(fmt.Errorf("the cleanup hook failed: %w", err))
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.finished = true
	q.changed.Broadcast()
}

func (q *Queue) runCleanup() error {
	outside := &slot{q: q}
	defer outside.tearDown(false)
	var err error
	outside.hookHost, err = outside.startProcess()
	if err != nil {
		return err
	}
	return q.runHook(context.Background(), outside.hookHost, q.config.Cleanup, q.baseEnv())
}

func (q *Queue) addProblem(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.problems = append(q.problems, err.Error())
}
