package verdict

import "dsfs/internal/common/mark"

// crashes is what has been seen of a write with no rule, and the rules that judge it.
// Its data passes the daemon by, so only the file's size and time show that it was written.
type crashes struct {
	opener int
	// emptied is set once the open has created or emptied the file, and destroyed if
	// there was content in it.
	emptied, destroyed bool
	// synced is the content at the last sync, or nil.
	synced *mark.Content
	// dead has the writers that have crashed with the file open.
	dead []*death
}

type death struct {
	closer
	// left is the content that the file had then.
	left mark.Content
}

// crashed notes one descriptor that a crash has closed.
func (s *crashes) crashed(c closer, left mark.Content) {
	for _, d := range s.dead {
		if d.pid == c.pid {
			// It had a second descriptor. Nothing shows which, and after 2>&1 it is the standard error.
			d.stderr = true
			return
		}
	}
	// Once its script has died, a command no longer shows what it inherited.
	orphan := len(s.dead) > 0 && !s.dead[0].stderr
	if (c.pid == s.opener || c.stdout || orphan) && len(s.dead) < maxRemembered {
		s.dead = append(s.dead, &death{c, left})
	}
}

// culprit returns the writer whose crash has left the file incomplete, or nil.
func (s *crashes) culprit(final mark.Content) *closer {
	if !s.emptied || final.Size == 0 && !s.destroyed || s.synced != nil && *s.synced == final {
		return nil
	}
	for _, d := range s.dead {
		if !d.stderr && d.left == final {
			return &d.closer
		}
	}
	return nil
}
