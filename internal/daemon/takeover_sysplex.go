package daemon

import "context"

// rejoin is the part of a takeover that is about other hosts.
func (d *daemon) rejoin(context.Context) error { return nil }
