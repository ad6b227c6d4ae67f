#!/usr/bin/env bash
# Builds a directory that installs Blastwatch on a Pi with no network: bash deploy/bundle.sh [OUTPUT_DIRECTORY]
# MACHINE is the target processor: aarch64 (the default, for a Pi) or x86_64.
set -euo pipefail
source_directory=$(cd "$(dirname "$0")/.." && pwd)
machine=${MACHINE:-aarch64}
bundle_directory=${1:-$source_directory/dist/blastwatch-$machine}
if [ -e "$bundle_directory" ]; then
  echo "bundle.sh: $bundle_directory exists. Delete it, or name another directory." >&2
  exit 1
fi

mkdir -p "$bundle_directory/wheels" "$bundle_directory/deploy" "$bundle_directory/requirements"
python3 -m pip wheel --quiet --no-deps --ignore-requires-python --wheel-dir "$bundle_directory/wheels" "$source_directory"
platforms=(--platform "manylinux2014_$machine")
for glibc in {17..36}; do platforms+=(--platform "manylinux_2_${glibc}_$machine"); done # 36 is Bookworm's
python_version=$(cat "$source_directory/.python-version")
python3 -m pip download --quiet --only-binary :all: --python-version "$python_version" "${platforms[@]}" \
  --dest "$bundle_directory/wheels" --require-hashes --requirement "$source_directory/requirements/station.txt"
bash "$source_directory/deploy/python.sh" "$bundle_directory/python" "$machine"
tar -C "$bundle_directory" --remove-files -czf "$bundle_directory/python.tar.gz" python # a USB stick may not support symbolic links

cp "$source_directory"/deploy/{install.sh,capture.sh,set-clock.sh,pi-os.sh,hotspot.sh,welcome.py,config.example.toml} "$bundle_directory/deploy/"
cp "$source_directory/requirements/station.txt" "$bundle_directory/requirements/"
cp -r "$source_directory/systemd" "$bundle_directory/"
(cd "$bundle_directory" && sha256sum python.tar.gz deploy/* requirements/* systemd/* wheels/* >SHA256SUMS)
echo "Copy $bundle_directory to a USB stick. In that directory on the Pi, run: sudo bash deploy/install.sh"
