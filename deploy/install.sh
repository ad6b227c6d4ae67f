#!/usr/bin/env bash
# Installs, upgrades or removes Blastwatch, from a checkout or from an offline bundle.
set -euo pipefail
umask 022

print_usage() {
  cat <<'END'
Usage: sudo bash install.sh [--camera] [--hotspot] [--uninstall [--purge]]
  (nothing)    install, or upgrade and keep the configuration and the data
  --camera     also take a photo with the Pi camera every daylight hour
  --hotspot    make the Pi a protected Wi-Fi network of its own, for a field that has none
  --uninstall  remove the program, and keep the configuration, the data and the photos
  --purge      with --uninstall, also delete the configuration and the data, but never the photos
END
}

script_directory=$(cd "$(dirname "$0")" && pwd)
source_directory=$(dirname "$script_directory")
install_directory=/opt/blastwatch
config_file=/etc/blastwatch/config.toml
data_directory=/var/lib/blastwatch
units=(edge.service edge-serve.service edge-capture.service edge-capture.timer edge-capture.path edge-clock.service edge-clock.path)

exit_with_error() {
  echo "install.sh: $*" >&2
  exit 1
}

is_systemd_running() { [ -d /run/systemd/system ]; }

check_machine() {
  # A 32-bit system may run on a 64-bit kernel, so the packages decide and not uname.
  case $(dpkg --print-architecture 2>/dev/null) in
  arm64 | amd64) ;;
  *) exit_with_error "this needs 64-bit Raspberry Pi OS or Debian, since ONNX Runtime has no 32-bit build. Nothing was changed." ;;
  esac
  [ "$(id -u)" = 0 ] || exit_with_error "run it with sudo."
}

install_release() {
  release_directory=$install_directory/release-$(date +%s)-$$
  trap 'rm -rf "$release_directory"' EXIT
  local package=$source_directory
  local pip_options=(--quiet --no-cache-dir)
  if [ -d "$source_directory/wheels" ]; then
    (cd "$source_directory" && sha256sum --quiet --check SHA256SUMS) || exit_with_error "the bundle is damaged. Copy it again."
    mkdir -p "$release_directory"
    tar -C "$release_directory" --no-same-owner -xf "$source_directory/python.tar.gz"
    package=blastwatch
    pip_options+=(--no-index --find-links "$source_directory/wheels")
  else
    if ! python3 -c 'import ensurepip' 2>/dev/null; then
      apt-get update -qq
      DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends python3-venv ca-certificates >/dev/null
    fi
    bash "$script_directory/python.sh" "$release_directory/python" "$(uname -m)" || exit_with_error "Python could not be fetched. Check the network, or use a bundle."
  fi
  "$release_directory/python/bin/python3" -m venv "$release_directory" || exit_with_error "its Python does not run on $(uname -m). Make the bundle for that."
  "$release_directory/bin/pip" install "${pip_options[@]}" --require-hashes --requirement "$source_directory/requirements/station.txt"
  "$release_directory/bin/pip" install "${pip_options[@]}" --no-deps "$package"
  install -m 755 "$script_directory"/{capture.sh,set-clock.sh,welcome.py} "$release_directory/bin/"
  # The old release stays in use unless the new one can run its model.
  "$release_directory/bin/edge" model show --data-dir "$release_directory/none" >/dev/null || exit_with_error "the new release does not run here."
  trap - EXIT
}

create_user_and_directories() {
  id blastwatch &>/dev/null || useradd --system --user-group --home-dir "$data_directory" --shell /usr/sbin/nologin blastwatch
  for group in dialout gpio video; do
    if getent group "$group" >/dev/null; then usermod -aG "$group" blastwatch; fi
  done
  if [ "${SUDO_USER:-root}" != root ]; then usermod -aG blastwatch "$SUDO_USER"; fi
  install -d -o blastwatch -g blastwatch -m 2775 "$data_directory"
  [ -e /srv/camera ] || install -d -o blastwatch -g blastwatch -m 2775 /srv/camera
  install -d -m 755 "$(dirname "$config_file")"
  # The page offers an action only if its request directory exists.
  run_as_service_user mkdir -p "$data_directory"/requests/{clock,test}
  if $has_camera; then run_as_service_user mkdir -p "$data_directory/requests/photo"; fi
}

run_as_service_user() { (cd / && umask 002 && EDGE_CONFIG=$config_file EDGE_DATA_DIR=$data_directory runuser -u blastwatch -- "$@"); }

# Only a first install opens the page to the network, and never without a password.
write_initial_config() {
  if [ -e "$config_file" ]; then return; fi
  password=$(run_as_service_user "$release_directory/bin/python" "$release_directory/bin/welcome.py" password)
  install -g blastwatch -m 640 "$script_directory/config.example.toml" "$config_file"
}

activate_release() {
  if is_systemd_running; then systemctl stop edge.service edge-serve.service 2>/dev/null || true; fi
  sync
  ln -sfn "$release_directory" "$install_directory/next"
  mv -T "$install_directory/next" "$install_directory/current"
  ln -sf "$install_directory/current/bin/edge" /usr/local/bin/edge
  local enabled_units=(edge.service edge-clock.path)
  # A page that its owner has switched off stays off.
  if [ ! -e /etc/systemd/system/edge-serve.service ] || systemctl --quiet is-enabled edge-serve.service; then
    enabled_units+=(edge-serve.service)
  fi
  for unit in "${units[@]}"; do install -D -m 644 "$source_directory/systemd/$unit" "/etc/systemd/system/$unit"; done
  if $has_camera; then enabled_units+=(edge-capture.timer edge-capture.path); fi
  systemctl --quiet enable "${enabled_units[@]}"
  write_initial_config
  find "$install_directory" -maxdepth 1 -name 'release-*' ! -path "$release_directory" -exec rm -rf {} +
  if is_systemd_running; then
    systemctl daemon-reload
    if systemctl restart systemd-journald; then journalctl --flush || true; fi
    systemctl restart "${enabled_units[@]}" || echo "A service did not start. See: edge doctor; journalctl -u edge" >&2
  fi
}

print_welcome() {
  echo "Blastwatch is installed. It reads photos from the folder named in $config_file."
  echo "The time is $(date '+%F %R') in the zone $(readlink -f /etc/localtime | sed 's|.*/zoneinfo/||'). The page can set both."
  if ! systemctl --quiet is-enabled edge-serve.service; then
    echo "The page is switched off, as before. To start it: sudo systemctl enable --now edge-serve"
    if ! $has_hotspot; then return; fi
  fi
  PASSWORD=$password HOTSPOT=$hotspot_credentials run_as_service_user "$release_directory/bin/python" "$release_directory/bin/welcome.py"
}

uninstall_program() {
  if is_systemd_running; then systemctl stop "${units[@]}" 2>/dev/null || true; fi
  systemctl --quiet disable "${units[@]}" 2>/dev/null || true
  for unit in "${units[@]}"; do rm -f "/etc/systemd/system/$unit"; done
  if is_systemd_running; then systemctl daemon-reload; fi
  bash "$script_directory/hotspot.sh" remove
  rm -rf "$install_directory" /usr/local/bin/edge "$data_directory/requests" /etc/systemd/journald.conf.d/90-blastwatch.conf
  if $should_purge; then
    rm -rf "$data_directory" "$(dirname "$config_file")"
    userdel blastwatch 2>/dev/null || true
    groupdel blastwatch 2>/dev/null || true
    echo "Blastwatch, its configuration and its data are removed. The photos are untouched."
  else
    echo "Blastwatch is removed. $config_file, $data_directory and the photos are kept."
  fi
}

has_camera=false
has_hotspot=false
should_uninstall=false
should_purge=false
password=""
hotspot_credentials=""
for argument in "$@"; do
  case $argument in
  --camera) has_camera=true ;;
  --hotspot) has_hotspot=true ;;
  --uninstall) should_uninstall=true ;;
  --purge) should_purge=true ;;
  -h | --help) print_usage && exit ;;
  *) print_usage >&2 && exit_with_error "unknown option $argument" ;;
  esac
done
if $should_purge && ! $should_uninstall; then exit_with_error "--purge goes with --uninstall."; fi

check_machine
if $should_uninstall; then
  uninstall_program
  exit
fi
dpkg --compare-versions "$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)" ge 2.36 || exit_with_error "this needs Bookworm or later."
command -v systemctl >/dev/null || exit_with_error "this needs systemd."
if $has_camera && ! command -v rpicam-still >/dev/null; then exit_with_error "--camera needs rpicam-still: sudo apt install rpicam-apps-lite"; fi
if systemctl --quiet is-enabled edge-capture.timer 2>/dev/null; then has_camera=true; fi
if $has_hotspot; then bash "$script_directory/hotspot.sh" check; fi
echo "Installing the program. On a Pi this takes some minutes."
install_release
create_user_and_directories
bash "$script_directory/pi-os.sh"
if $has_hotspot; then hotspot_credentials=$(bash "$script_directory/hotspot.sh" add); fi
activate_release
print_welcome
