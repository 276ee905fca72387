// Package posix_test checks that a mount behaves as its backing filesystem does.
package posix_test

import (
	"testing"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
