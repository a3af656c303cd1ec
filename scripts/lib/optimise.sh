# shellcheck shell=bash
# optimise.sh LIBRARY ENGINE FOLDER
# Instruments the library, runs ENGINE on it, and writes what BOLT makes of the profile into FOLDER.
set -euo pipefail
# shellcheck source=scripts/lib/dependencies.sh
source "$(dirname "${BASH_SOURCE[0]}")/dependencies.sh"

library=$1 engine=$2 folder=$3
work=$folder/work
# BOLT finds the code that it adds from the path by which it is called.
PATH=/usr/lib/llvm-19/bin:$PATH
command -v llvm-bolt >/dev/null || die "llvm-bolt is missing; scripts/bolt installs it"

# What a server and a trainer do, on the GPU if there is one. Only branches are counted, so a small
# model serves as well as a large one.
run_workload() {
  local model=${ENGINE_BOLT_MODEL:-$root/apps/demo/austen.moe} ranks
  export LD_LIBRARY_PATH=$work${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  for ranks in 1 2; do
    quietly "$engine" generate "$model" --raw -p "It is a truth" --max-tokens 64 --ranks "$ranks"
  done
  quietly "$engine" train "$root/apps/demo/config.json" --data "$root/LICENSE" --steps 2 \
    --batch 2 --length 32 --balance-loss 0.01 -o "$work/trained.moe"
}

rm -rf "$work"
mkdir -p "$work"
say "instrumenting $library"
quietly llvm-bolt "$library" -o "$work/${library##*/}" -instrument \
  -instrumentation-file="$work/profile" -instrumentation-file-append-pid
say "running the workload"
(run_workload)
compgen -G "$work/profile.*" >/dev/null || die "the workload wrote no profile"
quietly merge-fdata "$work"/profile.* -o "$folder/profile.fdata"
say "optimising"
llvm-bolt "$library" -o "$folder/${library##*/}" -data="$folder/profile.fdata" -dyno-stats \
  -reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold -split-eh \
  -no-huge-pages >"$folder/bolt.log" 2>&1 || die "BOLT failed; its log is $folder/bolt.log"
rm -rf "$work"
say "wrote $folder/${library##*/}"
