//go:build !race

package main

// pflag and go-fuse import net, which makes Go link the C library dynamically
// wherever it finds a C compiler. This file keeps a plain "go install" static.
// It is left out with CGO_ENABLED=0, which needs no C library at all.

/*
#cgo LDFLAGS: -static
#include <netdb.h>
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>

// Go calls malloc only to start a thread. An arena for each would slow every command's start.
__attribute__((constructor)) static void useOneArena(void) { mallopt(M_ARENA_MAX, 1); }
#endif

// dsfs looks up no host, and glibc's own version cannot be linked statically.
int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints, struct addrinfo **res) { return EAI_FAIL; }
void freeaddrinfo(struct addrinfo *res) {}
*/
import "C"
