package report

import (
	"context"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"dsfs/internal/common/ctl"
)

// Poll passes the chosen rows to show at each interval, until ctx ends or
// something fails.
func Poll(ctx context.Context, m *ctl.Mount, chosen Filter, interval time.Duration, show func([]ctl.Lock) error) error {
	for {
		rows, err := chosen.Rows(m)
		if err != nil {
			return err
		}
		if err := show(rows); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}

// Watch keeps a live view of the chosen rows on the terminal, until q, Ctrl-C
// or a signal ends it. It leaves the terminal as it found it.
func Watch(ctx context.Context, m *ctl.Mount, chosen Filter, interval time.Duration) error {
	here, err := locate(m)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	defer stop()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	defer signal.Stop(resized)

	// The table is read apart, so that a stalled daemon cannot keep the terminal.
	tables, ended := make(chan []ctl.Lock), make(chan error, 1)
	go func() {
		ended <- Poll(ctx, m, chosen, interval, func(rows []ctl.Lock) error {
			select {
			case tables <- rows:
			case <-ctx.Done():
			}
			return nil
		})
	}()

	var s screen
	defer s.leave()
	err = s.enter()
	keys, f := s.keys(), frame{mount: m.Root, site: here, now: time.Now()}
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case err := <-ended:
			return err
		case f.rows = <-tables:
			f.now = time.Now()
		case <-resized:
		case key := <-keys:
			if key == 'q' || key == keyInterrupt {
				return nil
			}
			if key == keySuspend {
				err = s.suspend()
			}
		}
		if err == nil {
			err = s.draw(f)
		}
	}
	return err
}
