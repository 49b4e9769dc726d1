#!/usr/bin/env bash
# ./run_all.sh [ARGS]       set up if needed, then `papercore run ARGS`
# ./run_all.sh test [ARGS]  set up with every extra, then `pytest ARGS`
# ./run_all.sh lab [ARGS]   set up if needed, then JupyterLab
#
# It installs into the active conda environment (unless that is `base`), or else into .venv.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
all_extras="[dev,iwslt,slurm,squad,wandb]"

fail() { echo "Error: $*" >&2; exit 1; }
is_recent() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
pip_install() { "$python" -m pip install --quiet --constraint "$root/constraints.txt" "$@"; }

make_venv() {
  for candidate in ${PYTHON:-python3 python3.11 python3.12 python3.13 python3.14}; do
    if is_recent "$candidate"; then
      "$candidate" -m venv --clear "$prefix" && return
      fail "could not create $prefix; on Debian and Ubuntu, install python3-venv"
    fi
  done
  fail "papercore needs Python 3.11 or newer; install it, or name it with PYTHON=/path/to/python"
}

# On Linux the default PyTorch brings gigabytes of CUDA, which are no use without a GPU.
prefer_cpu_torch() {
  if [[ $(uname) == Linux && -z ${PAPERCORE_CUDA:-} ]] && ! nvidia-smi -L >/dev/null 2>&1; then
    pip_install torch --no-deps --retries 0 --timeout 10 \
      --index-url https://download.pytorch.org/whl/cpu 2>/dev/null ||
      echo "PyTorch's CPU build is out of reach; taking the default one." >&2
  fi
}

set_up() {
  local extras=$1 stamp="$prefix/.papercore-setup" state
  state=$({ echo "$root"; cat "$root/pyproject.toml" "$root/constraints.txt"; } | cksum)
  if is_recent "$python" && [[ -f $stamp ]]; then
    case $(<"$stamp") in "$state $extras" | "$state $all_extras") return ;; esac
    if [[ -z $extras && $(<"$stamp") == "$state "* ]]; then return; fi
  fi
  echo "Setting up in $prefix. The first time takes a few minutes." >&2
  if ! is_recent "$python" || ! "$python" -m pip --version >/dev/null 2>&1; then
    [[ $prefix == "$root/.venv" ]] ||
      fail "$prefix lacks Python 3.11 or pip; deactivate it, or create one from environment.yml"
    make_venv
  fi
  prefer_cpu_torch
  (cd "$root" && pip_install --editable ".$extras") || fail "pip could not install; see above"
  echo "$state $extras" >"$stamp"
}

prefix="$root/.venv"
if [[ -n ${CONDA_PREFIX:-} && ${CONDA_DEFAULT_ENV:-} != base ]]; then prefix=$CONDA_PREFIX; fi
python="$prefix/bin/python"

case ${1:-} in
  test)
    set_up "$all_extras"
    cd "$root"
    exec "$python" -m pytest --numprocesses 2 --dist loadgroup "${@:2}"
    ;;
  lab)
    set_up "${PAPERCORE_EXTRAS:+[$PAPERCORE_EXTRAS]}"
    cd "$root"
    PATH="$prefix/bin:$PATH" exec "$python" -m jupyterlab "${@:2}"
    ;;
  *)
    set_up "${PAPERCORE_EXTRAS:+[$PAPERCORE_EXTRAS]}"
    exec "$python" -P -m papercore run "$@"
    ;;
esac
