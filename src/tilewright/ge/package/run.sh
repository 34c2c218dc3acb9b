#!/bin/sh
# Builds @op@, installs it in output/, and checks its values in a graph.
set -eu
cd -- "$(dirname -- "$0")"
here=$(pwd)

# CMake cannot build under a path with quotes or semicolons, so it works on a copy.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
cp -R CMakeLists.txt session.cpp op kernel stand_in "$work"
cmake -S "$work" -B "$work/build" -DCMAKE_INSTALL_PREFIX="$work/output" >/dev/null
cmake --build "$work/build" --parallel 2 >/dev/null
cmake --install "$work/build" >/dev/null
cp -Rf "$work/output" .

ASCEND_CUSTOM_OPP_PATH="$here/output${ASCEND_CUSTOM_OPP_PATH:+:$ASCEND_CUSTOM_OPP_PATH}" "$work/build/session" data
