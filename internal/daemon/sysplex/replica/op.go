package replica

import (
	"time"

	"dsfs/enq"
	"dsfs/internal/common/ctl"
)

// A Verb is what an Op does.
type Verb string

// The verbs. The first six are the manager's calls of the same names.
const (
	Submit   Verb = "submit"
	Relate   Verb = "relate"
	Rebind   Verb = "rebind"
	Extend   Verb = "extend"
	Withdraw Verb = "withdraw"
	Release  Verb = "release"
	// Purge releases every request of Owner.System.
	Purge Verb = "purge"
	// Probe and Answer change nothing. Hosts use them to hear from each other.
	Probe  Verb = "probe"
	Answer Verb = "answer"
)

// An Op is one change to the table. It sets only the fields that its verb needs.
type Op struct {
	Verb Verb `json:"op"`
	Request
}

// A Request is an enq.Request in the form that hosts exchange.
type Request struct {
	Token  enq.Token   `json:"token,omitempty"`
	Owner  Owner       `json:"owner,omitzero"`
	Since  time.Time   `json:"since,omitzero"`
	Claims []Claim     `json:"claims,omitempty"`
	Inside []enq.Token `json:"inside,omitempty"`
	Pins   []Pin       `json:"pins,omitempty"`
	// Held is set only by Save.
	Held bool `json:"held,omitempty"`
}

// An Owner is an enq.Owner.
type Owner struct {
	System  ctl.Text `json:"system"`
	Job     ctl.Text `json:"job,omitempty"`
	Command ctl.Text `json:"command,omitempty"`
	PID     int      `json:"pid,omitempty"`
	TID     int      `json:"tid,omitempty"`
	UID     uint32   `json:"uid,omitempty"`
}

// A Claim is an enq.Claim of scope Systems.
type Claim struct {
	QName ctl.Text `json:"q"`
	RName ctl.Text `json:"r"`
	Mode  enq.Mode `json:"mode,omitempty"`
	Label ctl.Text `json:"label,omitempty"`
}

// A Pin is an enq.Pin.
type Pin struct {
	Hold    enq.Token `json:"hold"`
	Certain bool      `json:"certain,omitempty"`
}

// NewOp returns the op that applies a verb to the parts of r that are set.
func NewOp(verb Verb, r enq.Request) Op { return Op{verb, pack(r)} }

func pack(r enq.Request) Request {
	o := r.Owner
	packed := Request{
		Token: r.Token, Since: r.Since, Inside: r.Inside,
		Owner: Owner{ctl.Text(o.System), ctl.Text(o.Job), ctl.Text(o.Command), o.PID, o.TID, o.UID},
	}
	for _, c := range r.Claims {
		packed.Claims = append(packed.Claims, Claim{ctl.Text(c.QName), ctl.Text(c.RName), c.Mode, ctl.Text(c.Label)})
	}
	for _, p := range r.Pins {
		packed.Pins = append(packed.Pins, Pin(p))
	}
	return packed
}

func (r Request) unpack() enq.Request {
	o := r.Owner
	unpacked := enq.Request{
		Token: r.Token, Since: r.Since, Relations: enq.Relations{Inside: r.Inside},
		Owner: enq.Owner{System: string(o.System), Job: string(o.Job), Command: string(o.Command), PID: o.PID, TID: o.TID, UID: o.UID},
	}
	for _, c := range r.Claims {
		resource := enq.Resource{Scope: enq.Systems, QName: string(c.QName), RName: string(c.RName)}
		unpacked.Claims = append(unpacked.Claims, enq.Claim{Resource: resource, Mode: c.Mode, Label: string(c.Label)})
	}
	for _, p := range r.Pins {
		unpacked.Pins = append(unpacked.Pins, enq.Pin(p))
	}
	return unpacked
}
