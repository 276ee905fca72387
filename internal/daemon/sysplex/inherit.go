package sysplex

import (
	"errors"

	"dsfs/enq"
	"dsfs/internal/daemon/locks"
)

// Inherit implements locks.Table.
func (m *Member) Inherit(enq.Request, bool) (*enq.Enqueue, locks.Lease, error) {
	return nil, nil, errors.ErrUnsupported
}
