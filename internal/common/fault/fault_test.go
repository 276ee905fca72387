package fault

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFromKeepsTheErrnoAndTheWholeMessage(t *testing.T) {
	assert.Nil(t, From(nil))
	assert.Equal(t, &Error{syscall.EAGAIN, "DD IN: it is busy"}, From(fmt.Errorf("DD IN: %w", New(syscall.EAGAIN, "it is busy"))))
	assert.Equal(t, &Error{syscall.EIO, "odd"}, From(errors.New("odd")))
}
