      * "ledger read" holds LEDGER open for input until it gets a line.
      * "ledger write" replaces it. Both print the status of the OPEN.
       IDENTIFICATION DIVISION.
       PROGRAM-ID. LEDGER.
       ENVIRONMENT DIVISION.
       INPUT-OUTPUT SECTION.
       FILE-CONTROL.
           SELECT LEDGER-FILE ASSIGN TO "ledger"
               ORGANIZATION IS LINE SEQUENTIAL
               FILE STATUS IS OPEN-STATUS.
       DATA DIVISION.
       FILE SECTION.
       FD LEDGER-FILE.
       01 LEDGER-RECORD PIC X(3).
       WORKING-STORAGE SECTION.
       01 OPEN-STATUS PIC XX.
       01 ACTION PIC X(5).
       PROCEDURE DIVISION.
           ACCEPT ACTION FROM COMMAND-LINE
           IF ACTION = "read"
               OPEN INPUT LEDGER-FILE
               DISPLAY "status " OPEN-STATUS
               ACCEPT ACTION
               READ LEDGER-FILE
               DISPLAY LEDGER-RECORD
           ELSE
               OPEN OUTPUT LEDGER-FILE
               DISPLAY "status " OPEN-STATUS
               WRITE LEDGER-RECORD FROM "new"
           END-IF
           CLOSE LEDGER-FILE
           STOP RUN.
