# shellcheck shell=bash
# Sourced by the other scripts. Every set-up step skips what is already done.
# KILN_VENV names an existing Python environment to use as it is, in place of .venv.

set -euo pipefail

venv=${KILN_VENV:+$(realpath "$KILN_VENV")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."
venv=${venv:-$PWD/.venv}

export PATH="$PWD/build:$venv/bin:$PATH"
export PYTHONPATH="$PWD/build/python${PYTHONPATH:+:$PYTHONPATH}"

# Without its cache of bytecode, each process that imports PyTorch compiles it again, for many seconds.
unset PYTHONDONTWRITEBYTECODE

announce() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS" >&2
}

# install_only PACKAGE...: these packages of Debian.
install_only() {
  local package missing=() as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian: assuming that the equivalents of $* are installed."
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  announce "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo --preserve-env)
  # A broken third-party source fails the update. The installation fails too if it matters.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o Acquire::Retries=3 "${missing[@]}"
}

# install_debian_packages [PACKAGE...]: those of scripts/debian-packages.txt, and these.
install_debian_packages() {
  local listed
  mapfile -t listed <scripts/debian-packages.txt
  install_only "${listed[@]}" "$@"
}

# pip_setting VARIABLE NAME: from the environment, or else from pip's configuration files.
pip_setting() {
  local variable=$1 name=$2
  echo "${!variable:-$("$venv/bin/python" -m pip config list | sed -n "s/^global\.$name='\(.*\)'$/\1/p")}"
}

# Enough of the environment to configure the build.
create_venv() {
  announce "Creating $venv"
  /usr/bin/python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --constraint requirements.txt nanobind uv
}

# uv is many times faster than pip, but does not read pip's settings.
fill_venv() {
  local certificates index
  certificates=$(pip_setting PIP_CERT cert)
  index=$(pip_setting PIP_INDEX_URL index-url)
  SSL_CERT_FILE=${certificates:-${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}} \
    UV_HTTP_TIMEOUT=${UV_HTTP_TIMEOUT:-300} \
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" ${index:+--default-index "$index"} \
    --requirements requirements.txt
  cp requirements.txt "$venv/installed.txt"
}

# set_up [CMake options]: installs what is missing and builds everything. It prints to standard error only.
set_up() {
  local installer='' status=0
  install_debian_packages
  if [[ -z ${KILN_VENV:-} ]] && ! cmp -s requirements.txt "$venv/installed.txt"; then
    create_venv
    fill_venv &
    installer=$!
  fi

  announce "Building"
  cmake -S . -B build -G Ninja -DPython_EXECUTABLE="$venv/bin/python" --log-level=WARNING "$@" &&
    cmake --build build --parallel "$(nproc)" || status=$?

  if [[ -n $installer ]]; then
    announce "Waiting for the Python packages"
    wait "$installer"
  fi
  return "$status"
} >&2

# build_sanitized FOLDER SANITIZERS FLAGS [options of cmake --build]: a tree of tests, without LLVM or Python.
build_sanitized() {
  CC=clang-22 CXX=clang++-22 cmake -S . -B "$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitized \
    -DKILN_BUILD_COMPILER=OFF -DKILN_SANITIZE="$2" -DCMAKE_CXX_FLAGS="$3" &&
    cmake --build "$1" --parallel "$(nproc)" "${@:4}"
} >&2

failed_checks=()

# check NAME COMMAND...: a failure is kept for `finish`, so that one run shows them all.
check() {
  announce "$1"
  "${@:2}" || failed_checks+=("$1")
}

finish() {
  if ((${#failed_checks[@]})); then
    announce "FAILED: ${failed_checks[*]}"
    exit 1
  fi
  announce "All checks passed"
}
