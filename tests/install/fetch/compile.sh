# shellcheck shell=bash
# compile.sh CLONE CLONE_BUILD MAIN_BUILD COMMAND...
# Runs a compiler so that ccache sees the command that it saw in the main build.
set -euo pipefail
cd "$2"
CCACHE_BASEDIR=$1 CCACHE_SLOPPINESS=pch_defines,time_macros ccache "${@:4}"

# No two precompiled headers have the same bytes, and ccache hashes them. Ours is of system headers.
precompiled=CMakeFiles/moe_common_headers.dir/cmake_pch.hxx.gch
if [[ $* == *"$precompiled -c "* && -e $3/$precompiled ]]; then cp "$3/$precompiled" "$precompiled"; fi
