#!/usr/bin/env bash
# Build the kernel and the program in FOLDER, and run the program: examples/cpp/run.sh FOLDER
set -euo pipefail
here=$(dirname "$0")
folder=${1:?usage: run.sh FOLDER}

aot build "$here/clamp.yaml" --store "$folder/store" >&2
library=$(aot show --json --store "$folder/store" | python -c '
import json, sys
found = json.load(sys.stdin)
digest = found["kernels"][0]["libraries"][0]["digest"]
print("releases", found["release"], "libraries", digest + ".so", sep="/")')

ffi=$(tvm-ffi-config --libdir)
"${CXX:-c++}" -std=c++20 "$here/main.cc" -o "$folder/clamp" \
  -I"$(tvm-ffi-config --includedir)" -I"$(tvm-ffi-config --dlpack-includedir)" \
  -L"$ffi" -Wl,-rpath,"$ffi" -ltvm_ffi

"$folder/clamp" "$folder/store/$library"
