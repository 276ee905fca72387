// Package fault has the one error type that carries both an errno, for the
// program that made a call, and a message, for the person who runs it.
package fault

import (
	"encoding/json"
	"errors"
	"syscall"
)

// An Error is an errno with a message that names the cause and the remedy.
type Error struct {
	Errno   syscall.Errno `json:"errno"`
	Message string        `json:"message"`
}

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.Errno }

// New returns an error that reads as message, and wraps errno.
func New(errno syscall.Errno, message string) error { return &Error{Errno: errno, Message: message} }

// From returns err, or nil, in a form that can be sent as JSON. Its errno is EIO if err
// wraps none.
func From(err error) *Error {
	if err == nil {
		return nil
	}
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		errno = syscall.EIO
	}
	return &Error{Errno: errno, Message: err.Error()}
}

// MarshalBinary lets an Error be in a record for the daemon's successor, which has no
// encoding for an Errno.
func (e *Error) MarshalBinary() ([]byte, error) { return json.Marshal(e) }

// UnmarshalBinary undoes MarshalBinary.
func (e *Error) UnmarshalBinary(data []byte) error { return json.Unmarshal(data, e) }
