#!/bin/sh
# Compiles the posting program and makes its datasets, in the working directory,
# which is the root of a mount.
# Usage: setup.sh [ACCOUNTS]
set -eu
accounts=${1:-2000}
example=$(dirname "$0")

cobc -x -I "$example" -o post "$example/post.cob"
dsfs alloc master --recfm fb --lrecl 80
dsfs alloc monday tuesday collected --recfm fb --lrecl 20 --codepage 037
dsfs alloc balances.csv --recfm text
dsfs alloc reports --gdg --limit 3 --copybook "$example/report.cpy"

awk -v n="$accounts" 'BEGIN {
	for (i = 1; i <= n; i++) printf "%08d%06d%+012d%-54s", i, 0, 0, "CUSTOMER " i
}' >master

# Each odd account pays the next, so the balances always sum to zero. A third of
# the payments are local, and a third come from the mainframe on each of two days.
payments() {
	awk -v n="$accounts" -v first="$1" 'BEGIN {
		for (i = first; i < n; i += 6) printf "%08d%+012d\n%08d%+012d\n", i, -i, i + 1, i
	}'
}
payments 1 >transactions
{ echo HEADER MONDAY && payments 3; } >.ctl/text/monday
{ echo HEADER TUESDAY && payments 5; } >.ctl/text/tuesday
