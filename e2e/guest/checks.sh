# The checks that the guest's shell tests share.
# shellcheck shell=bash
set -eEuo pipefail
fail() { echo "FAIL: $*" && journalctl -b --no-pager -n 40 && exit 1; }
trap 'fail "line $LINENO: $BASH_COMMAND"' ERR

eventually() {
	for _ in {1..600}; do "$@" 2>/dev/null && return || sleep 0.2; done
	fail "gave up waiting for: $*"
}

# expect FILE TEXT checks a file's content.
expect() { [[ $(timeout 120 cat "$1") == "$2" ]] || fail "$1 is not '$2'"; }

# status DIR KEY prints a value from a mount's .ctl/status.
status() { sed -n "s/^$2: //p" "$1/.ctl/status"; }

# kill_mount DIR kills a mount's daemon and its keeper, which leaves it dead.
kill_mount() { kill -9 "$(status "$1" keeper_pid)" "$(status "$1" pid)"; }
