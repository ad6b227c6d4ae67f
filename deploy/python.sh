#!/usr/bin/env bash
# Puts the Python that .python-version names into a directory, from conda-forge, since Pi OS has only older ones.
# Usage: bash deploy/python.sh TARGET_DIRECTORY aarch64|x86_64
set -euo pipefail
version=$(cat "$(dirname "$0")/../.python-version")
work_directory=$(mktemp -d -p /var/tmp) # /tmp may be in a Pi's small memory
trap 'rm -rf "$work_directory"' EXIT

python3 -m venv "$work_directory/venv"
"$work_directory/venv/bin/pip" install --quiet --no-cache-dir --only-binary :all: 'py-rattler==0.30.*' # its interface still changes
"$work_directory/venv/bin/python" - "$1" "$2" "$version" "$work_directory" <<'END'
import asyncio, sys
import rattler

target_directory, machine, version, work_directory = sys.argv[1:]
platform = rattler.Subdir({"aarch64": "linux-aarch64", "x86_64": "linux-64"}[machine])
virtual_packages = [  # Bookworm's, and not this machine's, which may be building a bundle
    rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0"))
    for name, number in (("__glibc", "2.36"), ("__unix", "0"))
]


async def install_python():
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.* *_cp{version.replace('.', '')}"],  # the build with a GIL, which the wheels are for
        gateway=rattler.Gateway(f"{work_directory}/index"),
        platforms=[platform, "noarch"],
        virtual_packages=virtual_packages,
    )
    await rattler.install(
        records,
        target_directory,
        cache_dir=f"{work_directory}/packages",
        platform=platform,
        show_progress=False,
        execute_link_scripts=False,
        alternative_target_prefix="/opt/blastwatch/current/python",  # where it will look for its certificates
    )


asyncio.run(install_python())
END
# Use the system's certificate store, so that a certificate authority which the owner added is trusted.
ln -sf /etc/ssl/certs/ca-certificates.crt "$1/ssl/cert.pem"
