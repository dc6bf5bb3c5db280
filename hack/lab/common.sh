# shellcheck shell=bash
# What the scripts outside and inside the lab's namespaces share.

fail() {
  echo "lab: $*" >&2
  exit 1
}

# await WHAT COMMAND... repeats a command until it succeeds.
await() {
  local what=$1 deadline=$((SECONDS + 300))
  shift
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || fail "gave up waiting for $what; see the logs in $LAB/log"
    sleep 0.25
  done
}

# spawn NAME COMMAND... runs a command in the background, with a log of its own.
spawn() {
  local log=$LAB/log/$1.log
  shift
  "$@" </dev/null &>>"$log" &
}

# daemon NAME COMMAND... is spawn for a process group that outlives this script.
daemon() {
  local name=$1
  shift
  spawn "$name" setsid "$@"
  echo $! >"$LAB/$name.pid"
  await "$name to start" is_running "$name"
}

# is_running NAME. A process id can be used again, so the arguments must name the lab's folder too.
is_running() {
  [[ -f $LAB/$1.pid ]] && grep -qsF -- "$LAB" "/proc/$(<"$LAB/$1.pid")/cmdline"
}

has_ended() { ! is_running "$1"; }

# signal NAME SIGNAL
signal() {
  has_ended "$1" || kill -s "$2" -- "-$(<"$LAB/$1.pid")"
}

# node_name NUMBER
node_name() {
  if (($1 == 1)); then echo lab; else echo "lab-$1"; fi
}
