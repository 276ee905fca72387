#!/bin/sh
# Turns report records into rows of account, opening balance and closing balance.
fold -b -w 32 | awk '{ printf "%d,%d,%d\n", substr($0, 1, 8), substr($0, 9, 12), substr($0, 21, 12) }'
