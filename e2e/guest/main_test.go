//go:build guest

// Package guest_test runs only in the guest of scripts/test-vm, since it changes
// the whole machine: it starts an NFS server, and makes networks and cgroups.
package guest_test

import (
	"fmt"
	"os"
	"testing"

	"dsfs/e2e/internal/rig"
)

func TestMain(m *testing.M) {
	if _, err := os.Stat("/usr/local/sbin/guest-start"); err != nil {
		fmt.Fprintln(os.Stderr, "these tests change the whole machine; run them with scripts/test-vm")
		os.Exit(1)
	}
	rig.Main(m, "dsfs-sysplex")
}
