package client

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"dsfs/internal/common/cli"
	"dsfs/internal/common/wire"
)

// statusNothingLeft is the exit status of wait-one on an idle queue.
const statusNothingLeft = 3

// Collect prints what wait-one, wait or sync collects. The error has the
// command's exit status.
func (q Queue) Collect(op wire.Op, timeout *time.Duration, printer *Printer) error {
	conn, err := q.dial(wire.Use)
	if err != nil {
		return err
	}
	defer conn.Close()
	printer.Queue = q
	reply, err := q.ask(conn, wire.Request{Op: op, Limit: timeout, Whole: printer.JSON && op == wire.WaitOne})
	for ; err == nil && reply.Report != nil; reply, err = q.ask(conn, wire.Request{Op: wire.Ack}) {
		if err := printer.Print(*reply.Report, conn); err != nil {
			return q.explain(err)
		}
	}
	if err != nil {
		return err
	}
	outcome := *reply.Outcome
	switch {
	case outcome.TimedOut:
		return wire.Errorf(syscall.EAGAIN, "timed out; queue %s has %s unfinished", q.Name, wire.Count(outcome.Unfinished, "item"))
	case op == wire.Sync:
		_, _ = io.Copy(io.Discard, conn) // it ends when the runner has exited
	case op == wire.WaitOne && printer.Items == 0:
		return cli.Exit(statusNothingLeft, nil)
	case op == wire.WaitOne && printer.Failed > 0:
		return cli.Exit(cli.StatusFailed, nil) // the printer has said why
	}
	return printer.Summary(outcome)
}

// Summary returns all that has gone wrong in a collection, or nil.
func (p *Printer) Summary(outcome wire.Outcome) error {
	problems := outcome.Problems
	if p.Failed > 0 {
		problems = append([]string{fmt.Sprintf("%d of %s failed", p.Failed, wire.Count(p.Items, "item"))}, problems...)
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, "; "))
}
