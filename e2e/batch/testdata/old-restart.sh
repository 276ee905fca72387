# old-restart.json is what release 76424a8 recorded when this job, called NIGHT, failed in POST.
set -e
dsfs run --name EXTRACT --shr in --dd O:new=extract -- sh -c 'cat in/* >extract; touch -d @1600000000 extract'
dsfs run --name LOAD --shr extract --old ledger -- sh -c 'cat extract >>ledger; touch -d @1600000000 ledger'
dsfs run --name POST --dd L:mod=ledger -- sh -c 'echo posted >>ledger; test -e mended'
