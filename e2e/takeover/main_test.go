// Package takeover_test tests that a mount outlives its daemon.
package takeover_test

import (
	"testing"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
