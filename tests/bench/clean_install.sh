#!/usr/bin/env bash
# Runs the installer in a clean Debian root, then boots that root and lets systemd run the units.
# Needs root, debootstrap and systemd-container. Usage: bash tests/bench/clean_install.sh [bookworm|trixie]
set -euo pipefail
source_directory=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d)
root_directory=$work_directory/root
container_command=(systemd-nspawn --quiet --register=no --keep-unit --directory "$root_directory")
trap 'rm -rf --one-file-system "$work_directory"' EXIT

debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,python3,ca-certificates,iproute2 "${1:-bookworm}" "$root_directory" >/dev/null
mkdir "$root_directory/src"
git -C "$source_directory" ls-files -z | tar -C "$source_directory" --null -T - -c | tar -C "$root_directory/src" -x
# Behind a TLS proxy, the container needs the host's certificate authorities.
cp /etc/ssl/certs/ca-certificates.crt "$root_directory/etc/ssl/host.crt"
cp /etc/resolv.conf "$root_directory/etc/"
# Stubs: rpicam-still copies a synthetic photo, and `date --set` only records its argument, since the host shares the clock.
cat >"$root_directory/usr/local/bin/rpicam-still" <<'END'
#!/bin/sh
cp /srv/frame.jpg .capture.jpg && echo Lux=3 >.capture.txt
END
cat >"$root_directory/usr/local/bin/date" <<'END'
#!/bin/sh
if [ "$1" = --set ]; then echo "$2" >/var/lib/blastwatch/requests/clock/set; else exec /bin/date "$@"; fi
END
printf '#!/bin/sh\necho no\n' >"$root_directory/usr/local/bin/timedatectl"
chmod +x "$root_directory"/usr/local/bin/*
mkdir "$root_directory/etc/systemd/system/edge-clock.service.d"
printf '[Service]\nAmbientCapabilities=\nExecStartPost=\n' >"$root_directory/etc/systemd/system/edge-clock.service.d/smoke-test.conf"
"${container_command[@]}" --resolv-conf=off --setenv={PIP_CERT,SSL_CERT_FILE}=/etc/ssl/host.crt bash /src/deploy/install.sh --camera | tee "$root_directory/install.log"

cat >"$root_directory/smoke-test.sh" <<'END'
set -eux
wait_until() {
  local condition=$1
  for _ in $(seq 120); do
    eval "$condition" && return
    sleep 1
  done
  journalctl --no-pager | tail -n 40
  false
}
run_as_grower() { runuser -u grower -- "$@"; }
count_scanned_photos() { run_as_grower edge report --since today --format json | python3 -c 'import json, sys; print(json.load(sys.stdin)["photos"]["ok"])'; }
write_photo() {
  local seed=$1
  local path=${2:-/srv/camera/$seed.jpg}
  /opt/blastwatch/current/bin/python -c "from edge.demo.scenes import draw_scene; draw_scene($seed, 10).save('$path', quality=93)"
}
check_login() {
  python3 - "$1" "$(sed -n 's/^Password: \([a-z0-9-]*\).*/\1/p' /install.log)" <<'PYTHON'
import sys
from urllib.request import HTTPCookieProcessor, Request, build_opener

host, password = sys.argv[1:]
base_url = f"http://{host}:8080"
opener = build_opener(HTTPCookieProcessor())
assert "/login" in opener.open(base_url).url
login_request = Request(f"{base_url}/login", f"password={password}".encode(), {"Origin": base_url})
assert "/login" not in opener.open(login_request).url
PYTHON
}
submit_request() {
  local request_directory=/var/lib/blastwatch/requests/$1
  local content=$2
  runuser -u blastwatch -- sh -c "echo $content >$request_directory/.new && mv $request_directory/.new $request_directory/request"
}

useradd grower
ip address add 10.9.9.1/24 dev lo
systemctl start edge edge-serve
printf '#!/bin/sh\ncat >/var/lib/blastwatch/received-alert\n' >/usr/local/bin/siren
chmod +x /usr/local/bin/siren
sed -i 's|^# command|command|' /etc/blastwatch/config.toml
wait_until 'edge alerts test'
[ "$(stat -c %U /var/lib/blastwatch/received-alert)" = blastwatch ]
write_photo 1
wait_until '[ "$(count_scanned_photos)" = 1 ] && grep -q outbreak /var/lib/blastwatch/received-alert'
edge status
edge doctor
check_login 10.9.9.1
[ -n "$(ls /var/log/journal/*/)" ]
submit_request clock 1800000000
wait_until 'grep -qx @1800000000 /var/lib/blastwatch/requests/clock/set'
systemctl kill --signal=KILL edge
write_photo 2
wait_until '[ "$(count_scanned_photos)" = 2 ]'

sed -i '/^host/d' /etc/blastwatch/config.toml
bash /bundle/deploy/install.sh | grep 'this machine only'
check_login 127.0.0.1
if check_login 10.9.9.1 2>/dev/null; then false; fi
write_photo 3 /srv/frame.jpg
systemctl start edge-capture
[ -z "$(ls /srv/camera/pi)" ]
submit_request photo now
wait_until '[ "$(count_scanned_photos)" = 3 ]'
grep -q ^command /etc/blastwatch/config.toml
[ "$(ls -d /opt/blastwatch/release-* | wc -l)" = 1 ]

systemctl disable --now edge-serve
bash /bundle/deploy/install.sh | grep 'switched off'
if systemctl is-active edge-serve; then false; fi

bash /src/deploy/install.sh --uninstall
[ ! -e /opt/blastwatch ]
[ -s /var/lib/blastwatch/blastwatch.db ]
bash /src/deploy/install.sh --uninstall --purge
[ ! -e /var/lib/blastwatch ]
[ -s /srv/camera/1.jpg ]
touch /passed
END
cat >"$root_directory/etc/systemd/system/smoke-test.service" <<'END'
[Unit]
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
ExecStart=/bin/bash /smoke-test.sh
StandardOutput=file:/smoke-test.log
END
ln -s ../smoke-test.service "$root_directory/etc/systemd/system/multi-user.target.wants/"
MACHINE=$(uname -m) bash "$source_directory/deploy/bundle.sh" "$root_directory/bundle"
# The upgrade is from the bundle, with no network.
timeout 600 "${container_command[@]}" --private-network --boot </dev/null >"$work_directory/console" 2>&1 || tail "$work_directory/console"
grep -v '^+' "$root_directory/smoke-test.log"
[ -e "$root_directory/passed" ] || { tail -n 5 "$root_directory/smoke-test.log" && exit 1; }
echo "Installed, ran under systemd, restarted after a kill, upgraded offline, took a photo and uninstalled."
