// Package faults_test checks what happens when the daemon dies or runs short,
// and puts a mount under stress.
package faults_test

import (
	"testing"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
