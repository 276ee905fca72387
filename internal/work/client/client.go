// Package client is the work manager's side of a command: it sends requests to
// a queue's runner, and prints what it collects.
package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/proc"
	"dsfs/internal/common/wire"
)

// A Queue is a queue by its name.
type Queue struct {
	Mount *ctl.Mount
	Name  string
}

func (q Queue) dial(verb wire.Verb) (*wire.Conn, error) {
	if err := wire.CheckName(q.Name); err != nil {
		return nil, err
	}
	conn, _, err := wire.Dial(q.Mount, wire.Hello{Verb: verb, Queue: q.Name})
	return conn, err
}

// ask sends a request and returns its reply.
func (q Queue) ask(conn *wire.Conn, request wire.Request) (wire.Reply, error) {
	if err := wire.Send(conn, request); err != nil {
		return wire.Reply{}, q.explain(err)
	}
	return q.receive(conn)
}

func (q Queue) receive(conn *wire.Conn) (wire.Reply, error) {
	reply, err := wire.Receive[wire.Reply](conn.Reader)
	if err == nil && reply.Error != nil {
		return reply, reply.Error
	}
	return reply, q.explain(err)
}

// explain replaces the error of a broken connection with why the queue has gone.
func (q Queue) explain(err error) error {
	if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EPIPE) {
		return ctl.Explain(err)
	}
	// The daemon hears of a dead runner's descriptors one by one.
	for range 100 {
		conn, err := q.dial(wire.Steer)
		if err != nil {
			return err
		}
		conn.Close()
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("the runner of queue %s hung up", q.Name)
}

func (q Queue) call(verb wire.Verb, request wire.Request) (wire.Reply, error) {
	conn, err := q.dial(verb)
	if err != nil {
		return wire.Reply{}, err
	}
	defer conn.Close()
	return q.ask(conn, request)
}

// Steer closes, pauses, resumes or clears the queue.
func (q Queue) Steer(op wire.Op, limit *time.Duration) error {
	_, err := q.call(wire.Steer, wire.Request{Op: op, Limit: limit})
	return err
}

// Flush hands over what a running item has printed so far.
func (q Queue) Flush(item int) error {
	_, err := q.call(wire.Use, wire.Request{Op: wire.Flush, Item: item})
	return err
}

// Detach frees the queue from its owner, and returns the token for Attach.
func (q Queue) Detach(life time.Duration) (string, error) {
	reply, err := q.call(wire.Use, wire.Request{Op: wire.Detach, Limit: &life})
	return reply.Token, err
}

// Attach gives a detached queue a new owner, and returns its name.
func Attach(m *ctl.Mount, token string, owner proc.ID) (string, error) {
	token = strings.TrimSpace(token)
	name, _, found := strings.Cut(token, wire.TokenSeparator)
	if !found || wire.CheckName(name) != nil {
		return "", fmt.Errorf("%s is not a valid token; give what 'dsfs work detach' printed", ctl.Quote(token))
	}
	_, err := Queue{m, name}.call(wire.Use, wire.Request{Op: wire.Attach, Token: token, Owner: owner})
	if errors.Is(err, syscall.ENOENT) {
		err = fmt.Errorf("the token is not valid: %w", err)
	}
	return name, err
}

// Owner identifies the process with this pid. For 0 it is the leader of the
// caller's session, or nobody if that has exited or is out of sight.
func Owner(pid int) (proc.ID, error) {
	session, _ := unix.Getsid(0) // a process always has one
	st, err := proc.ReadStat(cmp.Or(pid, session))
	switch {
	case err == nil && st.Alive() && st.PID != os.Getpid():
		return st.ID, nil
	case pid != 0:
		return proc.ID{}, fmt.Errorf("there is no process %d to own the queue", pid)
	}
	return proc.ID{}, nil
}

// Status describes the queue.
func (q Queue) Status() (status wire.Status, err error) {
	if err := wire.CheckName(q.Name); err != nil {
		return status, err
	}
	file, err := wire.OpenControl(q.Mount, q.Name+"/status.json", unix.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		err = io.EOF // the registry knows why
	}
	if err != nil {
		return status, q.explain(err)
	}
	defer file.Close()
	err = json.NewDecoder(file).Decode(&status)
	return status, ctl.Explain(err)
}

// List describes the queues that the caller may see.
func List(m *ctl.Mount) ([]wire.Status, error) {
	entries, err := os.ReadDir(m.Control(wire.Dir))
	if err != nil {
		return nil, ctl.Explain(err)
	}
	queues := []wire.Status{}
	for _, entry := range entries {
		status, err := Queue{m, entry.Name()}.Status()
		if err == nil {
			queues = append(queues, status)
		} else if !errors.Is(err, syscall.ENOENT) {
			return nil, err
		}
	}
	return queues, nil
}

// Category describes one of the caller's categories, after setting its limit
// if that is given.
func Category(m *ctl.Mount, name string, limit *int) (*wire.Category, error) {
	if err := wire.CheckName(name); err != nil {
		return nil, err
	}
	conn, welcome, err := wire.Dial(m, wire.Hello{Verb: wire.Cap, Category: name, Max: limit})
	if err != nil {
		return nil, err
	}
	conn.Close()
	return welcome.Category, nil
}
