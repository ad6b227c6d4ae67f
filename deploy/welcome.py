"""Print the installer's closing message: the address of the page, and how to sign in.

`welcome.py password` schedules the first visit, and generates and prints a password. With no argument, the script
prints the message. It reads that password from PASSWORD. HOTSPOT holds the hotspot's name and password, a line each.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

import segno
from segno.helpers import make_wifi

from edge.config.loader import load_config
from edge.config.station import Station
from edge.web import auth, onboarding, passwords

HOTSPOT_ADDRESS = "10.42.0.1"
WILDCARD_HOSTS = ("0.0.0.0", "::")


def _list_hosts(station: Station, has_hotspot: bool) -> list[str]:
    """Return the hosts that serve the page. Addresses come first, because not every phone resolves .local names."""
    host = station.config.serve.host
    if host not in WILDCARD_HOSTS:
        return [f"[{host}]" if ":" in host else host]
    local_name = f"{socket.gethostname().partition('.')[0]}.local"
    if has_hotspot:
        return [HOTSPOT_ADDRESS, local_name]
    addresses = subprocess.run(["hostname", "-I"], capture_output=True, text=True).stdout.split()
    ipv4_addresses = [address for address in addresses if ":" not in address]
    return [*ipv4_addresses, local_name]


def _print_hotspot_instructions(network_name: str, network_password: str) -> None:
    print(f"\nAfter a reboot, join the Wi-Fi network {network_name} with the password {network_password}")
    make_wifi(network_name, network_password, "WPA").terminal(compact=True)
    print("The Pi then leaves any other Wi-Fi network, so alerts need a cable or a mobile modem to get out.")
    print("Its radio says that it can be an access point. Whether a phone can join has not been checked.")


def _print_page_instructions(station: Station, password: str, has_hotspot: bool) -> None:
    if auth.is_loopback(station.config.serve.host):
        print("\nThe page is open to this machine only, as before. To let phones in, run `edge serve --set-password`,")
        print(f'write host = "0.0.0.0" under [serve] in {station.config_path}, and reboot.')
        return
    urls = [f"http://{host}:{station.config.serve.port}/" for host in _list_hosts(station, has_hotspot)]
    print(f"\nOn a phone in the same network, open {' or '.join(urls)}")
    segno.make_qr(urls[0]).terminal(compact=True)
    if not passwords.has_password(station):
        print("The page will not start until you run `edge serve --set-password`.")
    elif password:
        print(f"Password: {password}\nWrite it down. It is not shown again, and you can change it on the page.")


def main() -> None:
    """Run the script for the station that EDGE_CONFIG and EDGE_DATA_DIR name."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    config_path = Path(os.environ["EDGE_CONFIG"])
    config = load_config(config_path if config_path.exists() else None)
    station = Station(config, Path(os.environ["EDGE_DATA_DIR"]), config_path)
    if sys.argv[1:] == ["password"]:
        onboarding.schedule_onboarding(station)
        print(passwords.generate_password(station))
        return
    hotspot_credentials = os.environ.get("HOTSPOT", "").splitlines()
    if hotspot_credentials:
        _print_hotspot_instructions(*hotspot_credentials)
    _print_page_instructions(station, os.environ.get("PASSWORD", ""), bool(hotspot_credentials))


if __name__ == "__main__":
    main()
