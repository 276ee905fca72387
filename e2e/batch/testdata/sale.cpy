      * A record of 300 bytes, with the usual mix of fields.
       01  SALE.
           05  SALE-ID         PIC 9(12).
           05  CARD            PIC X(16).
           05  SOLD-AT         PIC X(26).
           05  CUSTOMER        PIC X(40).
           05  STREET          PIC X(50).
           05  CITY            PIC X(30).
           05  GOODS           PIC X(60).
           05  QUANTITY        PIC S9(4) COMP.
           05  SHOP            PIC 9(9) COMP.
           05  PRICE           PIC S9(9)V99.
           05  TAX             PIC S9(9)V99 COMP-3.
           05  PAYMENT         PIC S9(9)V99 COMP-3 OCCURS 3.
           05  FILLER          PIC X(25).
