#!/bin/sh
# Plays the sender: send.sh NAME [--cut]
set -eu
name=${1:?usage: send.sh NAME [--cut]}.csv
cd "$(dirname "$0")/in"

sha256() { if command -v sha256sum >/dev/null; then sha256sum; else shasum -a 256; fi; }
payments() { printf '%s,100\n%s,250\n' "$1" "$1"; }

if [ "${2:-}" = --cut ]; then payments "$1" | head -n 1; else payments "$1"; fi >"$name"
printf '%s  %s\n' "$(payments "$1" | sha256 | cut -c 1-64)" "$name" >"$name.sha256"
touch "./$name.done"
