package locks

import (
	"errors"
	"slices"
	"syscall"

	"dsfs/enq"
	"dsfs/internal/common/fault"
	"dsfs/internal/daemon/vfile"
	"dsfs/internal/daemon/waitgraph"
)

// Change upgrades or downgrades the hold that has the token. An upgrade waits
// for the other holders, ahead of the queue. mayWrite says whether the caller
// could hold a dataset exclusively.
func (s *Service) Change(call vfile.Call, token enq.Token, mode enq.Mode, mayWrite func(name string) error) error {
	s.awaitCloses(token)
	h := s.find(token)
	switch {
	case h == nil:
		return syscall.ENOENT
	case !call.Caller().May(h.request.Party.UID):
		return syscall.EPERM
	case !h.entry.Held():
		return syscall.EBUSY
	case mode == enq.Shared && h.request.Writes:
		return syscall.EINVAL
	}
	for {
		before := h.Claims()
		after := slices.Clone(before)
		for i, c := range before {
			after[i].Mode = mode
			if c.QName == enq.DatasetQName && mode > c.Mode {
				if err := mayWrite(c.RName); err != nil {
					return err
				}
			}
		}
		r := Request{Party: s.Describe(call.Caller()), Claims: after}
		if done, err := h.become(call, r, before); done || err != nil {
			return err
		}
	}
}

// Become gives the hold other claims, after waiting for any that are new. It
// keeps the present ones meanwhile, and also if it fails.
func (h *Hold) Become(w Waiter, claims []enq.Claim) error {
	r := h.request
	r.Claims = claims
	return h.becomeAll(w, r)
}

// TryBecome is Become, but fails with EAGAIN if it would wait.
func (h *Hold) TryBecome(claims []enq.Claim) error { return h.becomeAll(nil, h.atOnce(claims)) }

// atOnce returns the request for more claims, if they are free now.
func (h *Hold) atOnce(claims []enq.Claim) Request {
	r := h.request
	r.Claims, r.Policy = claims, Policy{NoWait: true}
	return r
}

// IfFree runs step while the hold also has a file exclusively, unless someone
// else holds that file, even someone whom the hold is inside. It never waits.
func (h *Hold) IfFree(f File, step func() error) error {
	s := h.s
	extra, err := s.submit(h.atOnce(s.Claims(nil, f, enq.Exclusive)), h)
	if errors.Is(err, syscall.EAGAIN) {
		return nil
	} else if err != nil {
		return err
	}
	defer extra.Release()
	file := s.dataset(f.Name)
	for _, e := range s.table.Manager().Holders(0, file) {
		// An atomic job holds the file only to be able to undo the step.
		retains := slices.ContainsFunc(extra.retainers, func(r retainer) bool { return r.hold.entry == e })
		if e != h.entry && e != extra.entry && !retains && slices.Contains(waitgraph.Resources(e.Claims()), file) {
			return nil
		}
	}
	if err := extra.Check(); err != nil {
		return err
	}
	return step()
}

func (h *Hold) becomeAll(w Waiter, r Request) error {
	for {
		if done, err := h.become(w, r, h.Claims()); done || err != nil {
			return err
		}
	}
}

// become is not done if a rename changed the hold's claims from before.
func (h *Hold) become(w Waiter, r Request, before []enq.Claim) (done bool, err error) {
	s := h.s
	if !covers(before, r.Claims) {
		// The claims of a Step resource are the holder's, whoever asks.
		if r.Claims[0].Scope == enq.Step {
			r.Party = h.request.Party
		}
		extra, err := s.submit(r, h)
		if err != nil {
			return false, err
		}
		defer extra.Release()
		if err := extra.Wait(w); err != nil {
			return false, err
		}
	}
	h.rebinding.Lock()
	defer h.rebinding.Unlock()
	if !slices.Equal(before, h.Claims()) {
		return false, nil
	}
	if slices.Equal(before, r.Claims) {
		return true, nil
	}
	if err := h.rebind(r.Claims); err != nil {
		return false, fault.New(syscall.ENOENT, "the hold has ended: "+err.Error())
	}
	return true, nil
}

// rebind replaces the hold's claims. The caller has h.rebinding.
func (h *Hold) rebind(claims []enq.Claim) error {
	if err := h.s.table.Rebind(h.entry, claims); err != nil {
		return err
	}
	h.update(func(st *waitgraph.State) { st.Claims = slices.Clone(claims) })
	h.save()
	return nil
}
