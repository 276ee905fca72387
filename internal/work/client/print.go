package client

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"

	"dsfs/internal/common/ctl"
	"dsfs/internal/common/wire"
	"dsfs/internal/work/spool"
	"dsfs/internal/work/worker"
)

// A Printer prints collected items, and runs their callbacks.
type Printer struct {
	// Prefix starts each message.
	Prefix         string
	Stdout, Stderr io.Writer
	// JSON prints each item as a line of JSON.
	JSON  bool
	Queue Queue
	// Items counts those printed. Failed includes those whose callback did.
	Items, Failed int

	buf []byte
	// midLine says that what was last written to Stderr has no newline.
	midLine bool
}

// Print prints a report and its body.
func (p *Printer) Print(report wire.Report, body io.Reader) error {
	result := make([]byte, report.Result)
	if _, err := io.ReadFull(body, result); err != nil {
		return io.EOF // whatever the cause, the runner has hung up
	}
	var err error
	if p.JSON {
		err = p.printJSON(report, result, body)
	} else {
		err = p.copy(p.Stdout, body, report.Stdout)
		if err == nil {
			err = p.copy(errorStream{p}, body, report.Stderr)
		}
	}
	if err != nil || report.Item == 0 {
		return err
	}
	p.Items++
	if report.Error != "" {
		p.complain(report, "failed"+attempts(report.Attempts)+": "+report.Error)
	}
	if report.Then != "" {
		err = p.callBack(report, result)
		if err != nil {
			p.complain(report, "was collected, but its --then failed: "+err.Error())
		}
	}
	if report.Error != "" || err != nil {
		p.Failed++
	}
	return nil
}

func attempts(n int) string {
	if n <= 1 {
		return ""
	}
	return fmt.Sprintf(" %d times", n)
}

// copy is io.CopyN without a new buffer for each item.
func (p *Printer) copy(to io.Writer, from io.Reader, n int64) error {
	if p.buf == nil {
		p.buf = make([]byte, 128<<10)
	}
	copied, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(from, n), p.buf)
	if err == nil && copied < n {
		return io.EOF
	}
	return err
}

type errorStream struct{ *Printer }

func (s errorStream) Write(text []byte) (int, error) {
	s.midLine = text[len(text)-1] != '\n'
	return s.Stderr.Write(text)
}

func (p *Printer) complain(report wire.Report, what string) {
	const longest = 200
	subject := wire.CommandLine(wire.Strings(report.Args))
	if report.Input != "" {
		subject = ctl.Quote(string(report.Input))
	} else if runes := []rune(subject); len(runes) > longest {
		subject = string(runes[:longest]) + "..."
	}
	if p.midLine {
		fmt.Fprintln(errorStream{p})
	}
	fmt.Fprintf(p.Stderr, "%s: item %d (%s) %s\n", p.Prefix, report.Item, subject, what)
}

// callBack runs an item's --then, with the item's command as its arguments.
func (p *Printer) callBack(report wire.Report, result []byte) error {
	file, err := spool.Temp()
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(result); err != nil {
		return spool.Explain(err)
	}
	cmd := exec.Command("/bin/sh", append([]string{"-c", string(report.Then), "sh"}, wire.Strings(report.Args)...)...)
	cmd.Env = append(os.Environ(),
		"DSFS_MOUNT="+p.Queue.Mount.Root,
		worker.EnvQueue+"="+p.Queue.Name,
		worker.EnvItem+"="+strconv.Itoa(report.Item),
		worker.EnvResult+"="+fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()),
		"DSFS_EXIT="+strconv.Itoa(report.Exit))
	cmd.Stdout, cmd.Stderr = p.Stdout, p.Stderr
	if p.JSON {
		cmd.Stdout = p.Stderr
	}
	return cmd.Run()
}
