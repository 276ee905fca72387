*> print copies CARDS to PRINTER, and die then ends with a run-time error.
*> create and insert each put their own word in the indexed file KEYED.
identification division.
program-id. step.
environment division.
input-output section.
file-control.
    select cards assign to "CARDS".
    select listing assign to "PRINTER".
    select keyed assign to "KEYED" organization indexed access random record key word.
data division.
file section.
fd cards.
01 card pic x(80).
fd listing.
01 row pic x(20).
fd keyed.
01 keyed-record.
   05 word pic x(8).
working-storage section.
01 verb pic x(8).
procedure division.
    accept verb from command-line
    if verb = "create" or "insert"
        if verb = "create" open output keyed else open i-o keyed end-if
        write keyed-record from verb
        close keyed
        stop run
    end-if
    open input cards output listing
    perform forever
        read cards at end exit perform end-read
        write row from card
    end-perform
    close cards listing
    if verb = "die" call "no-such-program" end-if
    stop run.
