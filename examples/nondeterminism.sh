#!/bin/bash
# Runs one threaded command twice in the nondeterministic mode, and twice without it. Float atomics add in
# the order that the threads happen to arrive, so only the second pair writes the same bytes.
#
# usage: examples/nondeterminism.sh [PROGRAM [OPTION...]]
set -euo pipefail
examples=$(dirname "$0")
program=${1:-$examples/../build/idembed}
options=(--threads 4 --set train.batch=4000 "${@:2}")
runs=$(mktemp -d)
trap 'rm -r "$runs"' EXIT

# checkpoints_agree [OPTION...]: trains twice, and shows both checkpoints' digests.
checkpoints_agree() {
    local run
    echo idembed train synthetic.yaml "${options[@]}" "$@"
    for run in first second; do
        "$program" train "$examples/synthetic.yaml" --out "$runs/$run" --overwrite \
            "${options[@]}" "$@" &>"$runs/log" || {
            cat "$runs/log" >&2
            exit 2
        }
        echo "  $run run: $(sha256sum <"$runs/$run/checkpoint.safetensors" | cut -c 1-16)"
    done
    cmp --silent "$runs"/{first,second}/checkpoint.safetensors
}

if checkpoints_agree --nondeterministic; then
    echo "The threads happened to arrive in the same order; on more cores they will not." >&2
    exit 1
fi
checkpoints_agree
echo "The same command wrote different bytes in the nondeterministic mode, and the same bytes without it."
