# shellcheck shell=bash
# The only way into the lab's network: a relay from a loopback port to the API server's Unix socket.

cut_link() {
  signal link KILL
  await "the link to close" has_ended link
}

freeze_link() { signal link STOP; }

link_accepts() { : <>"/dev/tcp/127.0.0.1/$LAB_PORT"; }

mend_link() {
  if is_running link; then
    signal link CONT
    return
  fi
  if link_accepts 2>/dev/null; then
    fail "port $LAB_PORT is in use: set LAB_PORT to a free one"
  fi
  daemon link socat "TCP4-LISTEN:$LAB_PORT,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=128" "UNIX-CONNECT:$LAB/apiserver.sock"
  await "the link to open" link_accepts
}
