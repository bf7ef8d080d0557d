#!/bin/sh
# report.sh ORDERS REGION: each customer's total in that region, into out/report-REGION.csv.
set -eu
orders=$1 region=$2

totals=$(REGION=$region awk -F, '
    NR > 1 && (ENVIRON["REGION"] == "all" || $2 == ENVIRON["REGION"]) { total[$1] += $3 }
    END { for (customer in total) printf "%s,%d\n", customer, total[customer] }
' < "$orders")
if [ -z "$totals" ]; then
    echo "$orders has no orders for the region $region" >&2
    exit 1
fi

mkdir -p out
# By a rename, because billing for an earlier control file may be reading the last report.
printf '%s\n' "$totals" | sort > "out/report-$region.part"
mv "out/report-$region.part" "out/report-$region.csv"
echo "wrote out/report-$region.csv"
