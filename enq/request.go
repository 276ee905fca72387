package enq

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"time"
)

var (
	// ErrBusy means that a request would have had to wait.
	ErrBusy = errors.New("resource is busy")
	// ErrDeadlock means that a request would have waited for ever.
	ErrDeadlock = errors.New("deadlock")
	// ErrReleased means that an enqueue was released before or during the call.
	ErrReleased = errors.New("enqueue was released")
	// ErrInvalid is wrapped by the error for a malformed request.
	ErrInvalid = errors.New("invalid enqueue")
)

// A Scope is how far a resource's name reaches. The same names in different
// scopes are different resources.
type Scope uint8

const (
	// System resources are shared by all users of the manager.
	System Scope = iota
	// Step resources are private to the process in Owner.PID.
	Step
	// Systems resources are shared by all hosts, if the caller replicates them.
	Systems
)

// ParseScope reads step, system, systems or its synonym sysplex, in any case.
func ParseScope(s string) (Scope, error) {
	switch strings.ToLower(s) {
	case "step":
		return Step, nil
	case "system":
		return System, nil
	case "systems", "sysplex":
		return Systems, nil
	}
	return 0, fmt.Errorf("%w: the scope is %q, not step, system or systems", ErrInvalid, s)
}

func (s Scope) String() string {
	switch s {
	case Step:
		return "step"
	case Systems:
		return "systems"
	default:
		return "system"
	}
}

// A Mode is how a resource is held.
type Mode uint8

const (
	// Shared (SHR) admits other shared holds.
	Shared Mode = iota
	// Exclusive (OLD) admits no other hold.
	Exclusive
)

func (m Mode) String() string {
	if m == Exclusive {
		return "OLD"
	}
	return "SHR"
}

// DatasetQName is the qname of datasets. Their rnames are clean relative paths
// of any length, and a claim on one covers all beneath it. The root is ".".
const DatasetQName = "SYSDSN"

const (
	maxQName = 8
	maxRName = 255
)

// A Resource is something to hold. A qname has 1 to 8 bytes, an rname 1 to 255.
type Resource struct {
	Scope        Scope
	QName, RName string
}

// Validate reports what is wrong with the resource's names.
func (r Resource) Validate() error {
	switch {
	case r.Scope > Systems:
		return fmt.Errorf("%w: unknown scope %d", ErrInvalid, r.Scope)
	case len(r.QName) < 1 || len(r.QName) > maxQName:
		return fmt.Errorf("%w: the qname has %d bytes; use 1 to %d", ErrInvalid, len(r.QName), maxQName)
	case r.RName == "" || len(r.RName) > maxRName && r.QName != DatasetQName:
		return fmt.Errorf("%w: the rname has %d bytes; use 1 to %d", ErrInvalid, len(r.RName), maxRName)
	case r.QName != DatasetQName:
		return nil
	}
	if top, _, _ := strings.Cut(r.RName, "/"); top == "" || top == ".." || r.RName != path.Clean(r.RName) {
		return fmt.Errorf("%w: the dataset name %q is not a clean relative path", ErrInvalid, r.RName)
	}
	return nil
}

// Covers reports whether a claim on r is also one on other.
func (r Resource) Covers(other Resource) bool {
	if r.Scope != other.Scope || r.QName != other.QName {
		return false
	}
	rest, found := strings.CutPrefix(other.RName, r.RName)
	return found && rest == "" || r.QName == DatasetQName && (r.RName == "." || found && rest[0] == '/')
}

// A Claim is a resource and the mode wanted.
type Claim struct {
	Resource
	Mode Mode
	// Label is the caller's own note, returned in snapshots.
	Label string
}

// A Token names an enqueue.
type Token string

// An Owner describes who made a request. But for the PID of a Step resource,
// it is only for show: two requests of one owner conflict like any others.
type Owner struct {
	System, Job, Command string
	PID, TID             int
	UID                  uint32
}

// A Pin says that a hold will not be released while a request waits.
type Pin struct {
	Hold Token
	// Certain is false for a guess.
	Certain bool
}

// Relations tie a request to existing holds.
type Relations struct {
	// Inside lists the holds that the request neither waits for nor queues
	// behind. Once granted, it keeps its claims even if they are released.
	Inside []Token
	Pins   []Pin
}

// A Request asks for all its claims in one step.
type Request struct {
	Claims []Claim
	Owner  Owner
	Relations
	// Token must be unused. If it is empty, the manager chooses a number.
	Token Token
	// Since is when the request was made, if not now.
	Since time.Time
}

func validate(claims []Claim) error {
	for _, c := range claims {
		if err := c.Validate(); err != nil {
			return err
		}
		if c.Mode > Exclusive {
			return fmt.Errorf("%w: unknown mode %d", ErrInvalid, c.Mode)
		}
	}
	return nil
}
