#!/bin/sh
# Plays the instrument: instrument.sh RUN. It pauses for longer than `settle`, so only the marker tells that it is done.
set -eu
run=$(dirname "$0")/runs/${1:?usage: instrument.sh RUN}
mkdir -p "$run/cycles"
printf 'ACGT\nTTGA\n' >"$run/cycles/1.txt"
sleep 2
printf 'GGCA\nCATG\n' >"$run/cycles/2.txt"
date >"$run/RTAComplete.txt"
