#!/bin/sh
# Compiles the posting program and makes its datasets, in the working directory.
# Usage: setup.sh [ACCOUNTS]
set -eu
accounts=${1:-2000}

cobc -x -o post "$(dirname "$0")/post.cob"
dsfs alloc master --recfm fb --lrecl 80
dsfs alloc reports --gdg --limit 3 --recfm fb --lrecl 32

awk -v n="$accounts" 'BEGIN {
	for (i = 1; i <= n; i++) printf "%08d%06d%+012d%-54s", i, 0, 0, "CUSTOMER " i
}' >master

# Each odd account pays the next, so the balances always sum to zero.
awk -v n="$accounts" 'BEGIN {
	for (i = 1; i < n; i += 2) printf "%08d%+012d\n%08d%+012d\n", i, -i, i + 1, i
}' >transactions
