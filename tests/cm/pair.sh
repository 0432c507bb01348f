#!/usr/bin/env bash
# usage: pair.sh 'SERVER COMMAND' 'CLIENT COMMAND' 'TEXT'
# Runs a server and its client on the current soft fabric. Both must succeed, and the client must print TEXT.
set -euo pipefail
read -ra server <<<"$1"
read -ra client <<<"$2"

"${server[@]}" &
server_pid=$!
trap 'kill "$server_pid" 2>/dev/null || true' EXIT

# A listener shows as a listening socket (flags 00010000) under the fabric's name.
until grep -q " 00010000 .*@verbena/$UID/$VERBENA_FABRIC/cm/" /proc/net/unix; do
  kill -0 "$server_pid"
  sleep 0.01
done

output=$("${client[@]}")
echo "$output"
wait "$server_pid"
trap - EXIT
[[ $output == *"$3"* ]]
