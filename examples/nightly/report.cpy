      * One account in the nightly report. The balances are in cents.
       01  REPORT-RECORD.
           05  ACCOUNT     PIC 9(8).
           05  OPENING     PIC S9(11) COMP-3.
           05  CLOSING     PIC S9(11) COMP-3.
