#!/usr/bin/env bash
# run-ignored.sh BINARY TEST...   Runs ignored tests one at a time.
# They wait for real kernels and servers, which a busy machine can hold up, so a few failures get a second try.
set -uo pipefail
MAX_RETRIED=4
binary=$1
shift
run() { "$binary" --ignored --test-threads=1 --exact "$@"; }

log=$(mktemp)
trap 'rm -f "$log"' EXIT
run "$@" | tee "$log" && exit 0
mapfile -t failed < <(tac "$log" | sed -n '/^failures:$/q; s/^    \([a-z0-9_:]*\)$/\1/p')
((${#failed[@]} > 0 && ${#failed[@]} <= MAX_RETRIED)) || exit 1
run "${failed[@]}" || exit 1
echo "warning: passed only on the second try: ${failed[*]}" >&2
