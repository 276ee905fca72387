// Enqueue shows the life of a named enqueue with only the standard library: it
// obtains one shared without waiting, reads its token, upgrades it and releases it.
//
//	DSFS_MOUNT=/data go run ./examples/enqueue
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

func main() {
	log.SetFlags(0)
	if err := run(filepath.Join(os.Getenv("DSFS_MOUNT"), ".ctl")); err != nil {
		log.Fatal(err)
	}
}

func run(ctl string) error {
	// O_RDONLY is shared and O_RDWR exclusive. Without O_NONBLOCK the open waits.
	path := filepath.Join(ctl, "enq", "system", "PAYROLL", url.PathEscape("rates/eu"))
	enqueue, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, syscall.EAGAIN) {
		return errors.New("the rates are being changed; try later")
	} else if err != nil {
		return err
	}
	defer enqueue.Close() // which releases it

	text, err := io.ReadAll(enqueue)
	if err != nil {
		return err
	}
	token := strings.TrimSpace(string(text))
	fmt.Println("shared, with token", token)

	// The write returns once the other holders have gone.
	if err := os.WriteFile(filepath.Join(ctl, "command"), []byte("change "+token+" old\n"), 0); err != nil {
		return err
	}
	fmt.Println("exclusive")
	return nil
}
