#!/usr/bin/env bash
# Installs peerfold for each Python version that pyproject.toml claims, but that of .venv, and prints the interpreters.
# A version comes from the PATH, from pyenv, or else from conda-forge through micromamba.
set -euo pipefail
cd "$(dirname "$0")/../.."
own=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_python_version())')

for version in $(sed -n 's/.*Programming Language :: Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml); do
  if [ "$version" = "$own" ]; then continue; fi
  home=$PWD/.cache/python-$version
  if [ ! -x "$home/bin/peerfold" ]; then
    found=
    for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
      if "$python" -c '' 2>/dev/null; then found=$python; fi
    done
    if [ -n "$found" ]; then
      "$found" -m venv --without-pip "$home"
    elif command -v micromamba >/dev/null; then
      micromamba create --quiet --yes --prefix "$home" --channel conda-forge "python=$version" >&2
    else
      echo "Python $version is not installed, and there is no micromamba to fetch it" >&2
      exit 1
    fi
    .venv/bin/uv pip install --quiet --python "$home/bin/python" --editable . >&2
  fi
  echo "$home/bin/python"
done
