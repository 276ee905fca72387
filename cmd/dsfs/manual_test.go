package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"dsfs/internal/command/manual"
)

func TestCommandReferenceIsCurrent(t *testing.T) {
	committed, err := os.ReadFile("../../docs/commands.md")
	require.NoError(t, err)
	require.Equal(t, manual.Markdown(rootCommand()), string(committed), "run: go generate ./cmd/dsfs")
}
