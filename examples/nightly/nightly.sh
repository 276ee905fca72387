#!/bin/sh
# One night's batch, on the datasets that setup.sh made in the working directory.
set -eu

# The master and the new report both change, or neither does.
dsfs run --name POST \
	--dd MASTER:old,keep,restore=master \
	--dd TRANS:shr=transactions \
	--dd 'REPORT:new,catlg,delete=reports(+1)' \
	-- ./post

# The report is cut at its 32-byte records, and converted in parallel.
dsfs run --name EXPORT --dd 'REPORT:shr=reports(0)' --old balances.csv \
	-- sh -c 'dsfs map --split 16K --out balances.csv "$DD_REPORT" -- "$0"' "$(dirname "$0")/tocsv.sh"
