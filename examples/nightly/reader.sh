#!/bin/sh
# Reads the master again and again, with no locking of its own, and says what it
# saw. It stops with status 3 if that was ever a mixture of two nights.
set -eu
while :; do
	records=$(fold -b -w 80 master)
	printf '%s\n' "$records" | awk '
		NR == 1 { night = substr($0, 9, 6) }
		substr($0, 9, 6) != night || length($0) != 80 { mixed = 1 }
		{ sum += substr($0, 15, 12) }
		END {
			if (mixed || sum != 0) { print "a mixture"; exit 3 }
			printf "night %d: %d accounts balance\n", night, NR
		}'
	sleep "${1:-1}"
done
