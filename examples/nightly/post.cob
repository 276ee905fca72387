      *> Posts the day's transactions to the master file, in place, and
      *> reports every account. Both inputs are in account order.
      *> It knows nothing of dsfs: it finds its files by DD name.
       IDENTIFICATION DIVISION.
       PROGRAM-ID. POST.

       ENVIRONMENT DIVISION.
       INPUT-OUTPUT SECTION.
       FILE-CONTROL.
           SELECT MASTER-FILE ASSIGN TO "MASTER"
               ORGANIZATION IS SEQUENTIAL.
           SELECT TRANS-FILE ASSIGN TO "TRANS"
               ORGANIZATION IS LINE SEQUENTIAL.
           SELECT REPORT-FILE ASSIGN TO "REPORT"
               ORGANIZATION IS SEQUENTIAL.

       DATA DIVISION.
       FILE SECTION.
       FD  MASTER-FILE.
       01  MASTER-RECORD.
           05  M-ACCOUNT   PIC 9(8).
           05  M-NIGHT     PIC 9(6).
           05  M-BALANCE   PIC S9(11) SIGN LEADING SEPARATE.
           05  M-NAME      PIC X(54).
       FD  TRANS-FILE.
       01  TRANS-RECORD.
           05  T-ACCOUNT   PIC 9(8).
           05  T-AMOUNT    PIC S9(11) SIGN LEADING SEPARATE.
       FD  REPORT-FILE.
       COPY "report.cpy".

       WORKING-STORAGE SECTION.
       01  FILLER          PIC X VALUE "N".
           88  END-OF-MASTER     VALUE "Y".
       01  FILLER          PIC X VALUE "N".
           88  END-OF-TRANS      VALUE "Y".

       PROCEDURE DIVISION.
           OPEN I-O MASTER-FILE INPUT TRANS-FILE OUTPUT REPORT-FILE
           PERFORM READ-TRANS
           PERFORM UNTIL END-OF-MASTER
               READ MASTER-FILE
                   AT END SET END-OF-MASTER TO TRUE
                   NOT AT END PERFORM POST-ACCOUNT
               END-READ
           END-PERFORM
      *>   By now the master is rewritten. Only a restore can undo that.
           IF NOT END-OF-TRANS
               DISPLAY "post: no account " T-ACCOUNT UPON SYSERR
               MOVE 8 TO RETURN-CODE
           END-IF
           CLOSE MASTER-FILE TRANS-FILE REPORT-FILE
           STOP RUN.

       POST-ACCOUNT.
           MOVE M-ACCOUNT TO ACCOUNT
           MOVE M-BALANCE TO OPENING
           PERFORM UNTIL END-OF-TRANS OR T-ACCOUNT NOT = M-ACCOUNT
               ADD T-AMOUNT TO M-BALANCE
               PERFORM READ-TRANS
           END-PERFORM
           ADD 1 TO M-NIGHT
           MOVE M-BALANCE TO CLOSING
           REWRITE MASTER-RECORD
           WRITE REPORT-RECORD.

       READ-TRANS.
           READ TRANS-FILE AT END SET END-OF-TRANS TO TRUE END-READ.
