# shellcheck shell=bash
# Installs the programs that CI and the lab need. Source this file.

TOOLS=${XDG_CACHE_HOME:-$HOME/.cache}/ballast-tools

# debian_install PACKAGE...
debian_install() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# conda_install NAME PACKAGE... fills $TOOLS/NAME. The marker is written last, so a broken install is redone.
conda_install() {
  local prefix=$TOOLS/$1
  shift
  [[ $(cat "$prefix/.packages" 2>/dev/null) == "$*" ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is missing: install it and run this again" >&2
    return 1
  fi
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2
  echo "$*" >"$prefix/.packages"
}

# The integration tests and the lab use the same versions of these.
install_test_programs() {
  conda_install redis8 redis-server=8.8.0
  conda_install valkey valkey-server=9.1.0
  conda_install kubectl kubernetes-client=1.34.3
}
