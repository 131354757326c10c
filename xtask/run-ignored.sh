#!/usr/bin/env bash
# run-ignored.sh BINARY TEST...   Runs ignored tests one at a time, in each of LABS processes (1 by default).
# They wait for real kernels and servers, which a busy machine can hold up, so a few failures get a second try.
set -uo pipefail
MAX_RETRIED=4
binary=$1
shift
run() { "$binary" --ignored --test-threads=1 --exact "$@"; }

logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
tests=("$@") labs=$((${LABS:-1} < $# ? ${LABS:-1} : $#)) processes=() failed=()
for ((lab = 0; lab < labs; lab++)); do
    share=()
    for ((index = lab; index < $#; index += labs)); do share+=("${tests[index]}"); done
    # Whole lines, so that those of two labs do not mix.
    run "${share[@]}" | tee "$logs/$lab" | grep --line-buffered '' &
    processes+=($!)
done
for lab in "${!processes[@]}"; do
    wait "${processes[lab]}" && continue
    mapfile -t named < <(tac "$logs/$lab" | sed -n '/^failures:$/q; s/^    \([a-z0-9_:]*\)$/\1/p')
    ((${#named[@]} > 0)) || has_crashed=1
    failed+=("${named[@]}")
done
[ -z "${has_crashed:-}" ] && ((${#failed[@]} <= MAX_RETRIED)) || exit 1
((${#failed[@]} > 0)) || exit 0
run "${failed[@]}" || exit 1
echo "warning: passed only on the second try: ${failed[*]}" >&2
