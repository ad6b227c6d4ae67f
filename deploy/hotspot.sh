#!/usr/bin/env bash
# Makes the Pi a protected Wi-Fi network of its own, through NetworkManager. ROOT is for tests.
# Usage: hotspot.sh check | add | remove
set -euo pipefail
profile_file=${ROOT:-}/etc/NetworkManager/system-connections/blastwatch-hotspot.nmconnection

exit_with_error() {
  echo "install.sh: --hotspot $* Nothing was changed." >&2
  exit 1
}

get_wifi_device() { nmcli -t -f DEVICE,TYPE device status 2>/dev/null | sed -n 's/:wifi$//p' | head -n 1; }

check_requirements() {
  command -v nmcli >/dev/null || exit_with_error "needs NetworkManager: sudo apt install network-manager."
  PATH=$PATH:/usr/sbin command -v dnsmasq >/dev/null || exit_with_error "needs dnsmasq: sudo apt install dnsmasq-base."
  [ -n "$(get_wifi_device)" ] || exit_with_error "needs a Wi-Fi radio, and NetworkManager knows of none."
  [ "$(LC_ALL=C nmcli -g WIFI-PROPERTIES.AP device show "$(get_wifi_device)")" = yes ] ||
    exit_with_error "needs a radio that can be an access point, and $(get_wifi_device) cannot."
  [ "$(LC_ALL=C nmcli radio wifi)" = enabled ] || exit_with_error "needs Wi-Fi switched on. Set its country with: sudo raspi-config."
}

# Prints the network's name and its password, a line each. A second run keeps both.
add_hotspot() {
  if [ ! -e "$profile_file" ]; then
    mkdir -p "$(dirname "$profile_file")"
    local name password
    name=$(printf 'Blastwatch-%s' "$(uname -n)" | tr -cd 'A-Za-z0-9-' | head -c 32)
    password=$(python3 -c 'import secrets; print("".join(secrets.choice("abcdefghjkmnpqrstuvwxyz23456789") for _ in range(12)))')
    install -m 600 /dev/stdin "$profile_file" <<END
[connection]
id=blastwatch-hotspot
type=wifi
interface-name=$(get_wifi_device)
autoconnect-priority=100
autoconnect-retries=0

[wifi]
mode=ap
band=bg
ssid=$name

[wifi-security]
key-mgmt=wpa-psk
proto=rsn;
pairwise=ccmp;
group=ccmp;
# The Pi's radio cannot protect management frames as an access point.
pmf=1
psk=$password

[ipv4]
method=shared
address1=10.42.0.1/24

[ipv6]
method=disabled
END
  fi
  # The connection is loaded but not activated, because that would disconnect an installation over Wi-Fi.
  nmcli connection load "$profile_file" >&2
  sed -n 's/^\(ssid\|psk\)=//p' "$profile_file"
}

remove_hotspot() {
  if [ -e "$profile_file" ]; then
    rm "$profile_file"
    nmcli connection reload 2>/dev/null || true
  fi
}

case ${1:-} in
check) check_requirements ;;
add) add_hotspot ;;
remove) remove_hotspot ;;
*) echo "Usage: hotspot.sh check | add | remove" >&2 && exit 2 ;;
esac
