#!/bin/sh
# The steps of nightly.sh.
set -eu

# Two days from the mainframe are read as one file, and must be whole records.
dsfs run --name COLLECT \
	--dd DAYS:shr=monday --dd DAYS:shr=tuesday \
	--dd OUT:old,keep,restore=collected \
	-- sh -c 'cat "$DD_DAYS" >"$DD_OUT"'

# Those records are EBCDIC and have no line ends, but .ctl/text/ shows them as
# lines. Each day's header is dropped, and the local transactions are sorted in.
dsfs run --name SORT --shr collected --shr transactions --old sorted -- sh -ec '
	grep -v ^HEADER .ctl/text/collected >sorted
	LC_ALL=C sort -o sorted sorted .ctl/text/transactions'

# The master and the new report both change, or neither does.
dsfs run --name POST \
	--dd MASTER:old,keep,restore=master \
	--dd TRANS:shr=sorted \
	--dd 'REPORT:new,catlg,delete=reports(+1)' \
	-- ./post

# The report's balances are packed. It has its group's copybook, so .ctl/csv/ shows
# them as numbers.
dsfs run --name EXPORT --dd 'REPORT:shr=reports(+1)' --dd CSV:old,keep,restore=balances.csv \
	-- sh -c 'cat ".ctl/csv/reports/${DD_REPORT##*/}" >"$DD_CSV"'
