package report

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"dsfs/internal/common/ctl"
)

// Cancel ends a wait. If the daemon refuses, the error gives the cause and the remedy.
func Cancel(m *ctl.Mount, token string) error {
	// A space or a newline would make the line another command.
	err := error(syscall.EINVAL)
	if ctl.Quote(token) == token {
		err = m.Command("cancel " + token)
	}
	switch {
	case errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.EMSGSIZE):
		return fmt.Errorf("%.80s is not a token; take one from the TOKEN column of 'dsfs locks'", ctl.Quote(token))
	case errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("no enqueue on %s has the token %.80s; its wait may be over, and 'dsfs locks' shows what still waits", ctl.Quote(m.Root), token)
	case errors.Is(err, syscall.EPERM):
		return fmt.Errorf("token %s is another user's; only that user or root can cancel it", token)
	case errors.Is(err, syscall.EROFS):
		return fmt.Errorf("%s is mounted read-only, so it takes no commands; end the waiter with a signal instead", ctl.Quote(m.Root))
	case errors.Is(err, syscall.EBUSY):
		return fmt.Errorf("token %s is a hold, and only a wait can be cancelled. %s", token, holdRemedy(m, token))
	}
	return err
}

func holdRemedy(m *ctl.Mount, token string) string {
	here, err := locate(m)
	rows, _ := m.Locks() // without them, the advice is general
	i := slices.IndexFunc(rows, func(row ctl.Lock) bool { return row.Token == token })
	if err != nil || i < 0 {
		return "A hold ends when its owner closes the file or exits"
	}
	return fmt.Sprintf("It belongs to %s. %s", rows[i].Party(), here.endHold(rows[i]))
}
