#!/usr/bin/env bash
# Mounts a temporary directory, shows a reader waiting for a writer and a writer
# being killed, rolls a failed script back, undoes a mistake, runs a parallel
# transform, and unmounts.
# It uses the dsfs on PATH.
set -euo pipefail

data=$(mktemp -d)
dsfs mount "$data"
trap 'cd /; dsfs unmount --force "$data"; rm -r "$data"' EXIT
cd "$data"

say() { printf '\n# %s\n' "$*"; }
show() { printf '$ %s\n' "$*"; eval "$*"; }
await() { until grep -q "$1" .ctl/locks; do sleep 0.05; done; }

say 'A slow writer has the ledger open, and half written.'
mkfifo cue
sh -c 'echo debit 100; read _ <cue; echo credit 100' >ledger &
await OWN

say 'A reader comes. It is plain cat, and it waits.'
cat ledger &
await WAIT
show dsfs locks
echo
show dsfs why ledger

say 'The writer closes the file, and the reader gets all of it.'
sleep 1
echo >cue
wait

say 'Under a whole rule, a writer that is killed leaves the old content.'
show dsfs rule add whole ledger
show "sh -c 'echo debit 999; kill -9 \$\$' >ledger" 2>/dev/null || true
show cat ledger
say 'What it had written is kept aside.'
show 'tail -v .ctl/failed/*'

say 'A script posts a feed and moves it away, and then fails. As an atomic job it leaves no trace.'
mkdir in posted
echo 'debit 25' >in/feed
post='cat in/feed >>ledger; mv in/feed posted/; wc -l <ledger >report'
show "dsfs run --atomic --name POST -- sh -ec '$post; false'" 2>&1 || true
show 'tail -v ledger in/*'

say 'When it succeeds, all of it happens.'
show "dsfs run --atomic --name POST -- sh -ec '$post'"
show 'tail -v ledger posted/*'

say 'Someone overwrites the ledger by mistake. The old content is a version, and can be put back.'
show 'echo oops >ledger'
show dsfs undo ledger
show cat ledger

say 'Twenty scripts each add one to a counter, at the same time. None is lost.'
echo 0 >counter
show "seq 20 | xargs -P20 -I. dsfs run --atomic --name ADD -- sh -c 'echo \$((\$(cat counter) + 1)) >counter'"
show cat counter

say 'A parallel transform. Each output appears whole, or not at all.'
show "dsfs map --out 'upper/{/}' ledger counter -- tr a-z A-Z"
show cat upper/ledger
