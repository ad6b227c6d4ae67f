#!/usr/bin/env bash
# Sets the clock to the time that the page has left in REQUEST, in seconds since 1970.
set -euo pipefail
request_file=${REQUEST:-/var/lib/blastwatch/requests/clock/request}
trap 'rm -f "$request_file"' EXIT

exit_with_error() {
  echo "set-clock.sh: $*" >&2
  exit 1
}

unix_seconds=$(head -c 20 "$request_file")
[ "$(timedatectl show --property=NTPSynchronized --value 2>/dev/null)" != yes ] || exit_with_error "the network has set the clock."
if ! [[ $unix_seconds =~ ^[1-4][0-9]{9}$ ]] || ((unix_seconds < 1767225600 || unix_seconds >= 4102444800)); then
  exit_with_error "the requested time is not between 2026 and 2099."
fi
date --set "@$unix_seconds"
