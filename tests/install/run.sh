#!/usr/bin/env bash
# Installs peerfold as users do, outside the checkout, and runs test_install.py on that:
# from a wheel with the oldest dependencies that it claims, and from the last commit with the newest and the extras.
set -euo pipefail
cd "$(dirname "$0")/../.."
homes=$(mktemp -d)
trap 'rm -rf "$homes"' EXIT

install() {
  .venv/bin/python -m venv --without-pip "$homes/$1"
  .venv/bin/pip --python "$homes/$1" install --quiet --no-compile "${@:2}"
}

.venv/bin/python -m build --outdir "$homes/dist" >"$homes/build.log" 2>&1 || { cat "$homes/build.log"; exit 1; }
sed -n '/^dependencies/,/^]/s/^ *"\([a-z-]*\)>=\([0-9.]*\)[^;]*",$/\1==\2/p' pyproject.toml >"$homes/oldest.txt"
install wheel "$homes"/dist/*.whl --constraint "$homes/oldest.txt"
install git "peerfold[dashboard,grpc,testing] @ git+file://localhost$PWD@$(git rev-parse HEAD)"
PEERFOLD_TEST_INSTALLS=$homes .venv/bin/pytest -n 2 tests/install
