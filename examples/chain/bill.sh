#!/bin/sh
# bill.sh REGION: an invoice for each customer in that region's report, into out/invoices-REGION.txt.
set -eu
region=$1

awk -F, '{ printf "Invoice for %s: %d EUR\n", $1, $2 }' < "out/report-$region.csv" > "out/invoices-$region.txt"
echo "wrote out/invoices-$region.txt"
