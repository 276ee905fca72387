package locks_test

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"dsfs/e2e/internal/rig"
)

// startWholeWrite leaves f with one of its two bytes until the writer proceeds.
func startWholeWrite(m *rig.Mount) *rig.Process {
	m.Run("dsfs", "rule", "add", "whole", "f").OK()
	writer := m.StartSh(`{ printf a; echo half >&2; read -r; printf b; } >f`)
	writer.AwaitOutput("half")
	return writer
}

func TestCommandIsKnownWhateverItIsCalled(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	bin := rig.TempDir(t)
	m.Sh(`cp "$(command -v dsfs)" $1/renamed; cp "$(command -v stat)" $1/dsfs`, bin).OK()
	writer := startWholeWrite(m)
	assert.Contains(t, m.Run(bin+"/renamed", "ls").OK(), "\nf ")
	impostor := m.Queue(bin+"/dsfs", "-c", "%s", "f")
	writer.Proceed()
	assert.Equal(t, "2\n", impostor.Wait().OK())
}

// The program needs no 32-bit C library. Its exit status is the size of f.
const stat64Program = `void _start(void) {
	char st[96]; int result;
	asm volatile("int $0x80" : "=a"(result) : "a"(195), "b"("f"), "c"(st) : "memory");
	asm volatile("int $0x80" : : "a"(1), "b"(result ? 99 : st[44]));
}`

func TestStatOfA32BitProgramWaitsForAWholeWrite(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the program is for i386")
	}
	t.Parallel()
	m := rig.New(t)
	program := rig.TempDir(t) + "/size"
	require.NoError(t, os.WriteFile(program+".c", []byte(stat64Program), 0o644))
	m.Run("gcc", "-m32", "-static", "-nostdlib", "-fno-pic", "-fno-stack-protector", "-o", program, program+".c").OK()
	writer := startWholeWrite(m)
	size := m.Queue(program)
	writer.Proceed()
	size.Wait().Exits(2)
}
