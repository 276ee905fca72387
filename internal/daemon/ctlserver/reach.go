package ctlserver

import "dsfs/internal/daemon/vfile"

// Reach returns the test of which datasets a caller could use. It returns nil for root,
// and if the daemon is not root, since it then cannot ask as another user.
func (s *Sight) Reach(c vfile.Caller) func(name string) bool {
	user := c.User() // the test may outlast the thread whose groups these are
	if c.UID == 0 || !user.Differs() {
		return nil
	}
	return func(name string) bool { return s.Store.MayUse(user, name) }
}
