package history

import (
	"flag"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1964") // the command line can override it
	os.Exit(m.Run())
}
