      *> Adds the record given as its second argument to an indexed
      *> file with two alternate keys, which "create" first empties.
       IDENTIFICATION DIVISION.
       PROGRAM-ID. INDEXED-FILE.
       ENVIRONMENT DIVISION.
       INPUT-OUTPUT SECTION.
       FILE-CONTROL.
           SELECT CARDS ASSIGN TO "CARDS" ORGANIZATION INDEXED
               ACCESS RANDOM RECORD KEY CARD-ID
               ALTERNATE RECORD KEY CARD-OWNER
               ALTERNATE RECORD KEY CARD-ACCOUNT.
       DATA DIVISION.
       FILE SECTION.
       FD CARDS.
       01 CARD.
           05 CARD-ID      PIC X.
           05 CARD-OWNER   PIC X.
           05 CARD-ACCOUNT PIC X.
       WORKING-STORAGE SECTION.
       01 VERB PIC X(6).
       PROCEDURE DIVISION.
           ACCEPT VERB FROM ARGUMENT-VALUE
           IF VERB = "create"
               OPEN OUTPUT CARDS
           ELSE
               OPEN I-O CARDS
           END-IF
           ACCEPT CARD FROM ARGUMENT-VALUE
           WRITE CARD
           CLOSE CARDS
           STOP RUN.
