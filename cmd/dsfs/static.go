//go:build !race

package main

// pflag and go-fuse import net, which makes Go link the C library dynamically
// wherever it finds a C compiler. This file keeps a plain "go install" static.
// It is left out with CGO_ENABLED=0, which needs no C library at all.

/*
#cgo LDFLAGS: -static
#include <netdb.h>

// dsfs looks up no host, and glibc's own version cannot be linked statically.
int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints, struct addrinfo **res) { return EAI_FAIL; }
void freeaddrinfo(struct addrinfo *res) {}
*/
import "C"
