#!/usr/bin/env bash
# Runs the offline bundle's `edge scan` on an emulated Pi 4 processor, and compares its lesions with the host's.
# It checks correctness, not speed. Needs Debian 12, qemu-user-static and the project's environment on PATH.
# Usage: bash tests/bench/arm.sh PHOTO...
set -euo pipefail
source_directory=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d)
root_directory=$work_directory/root
trap 'rm -rf "$work_directory"' EXIT

bash "$source_directory/deploy/bundle.sh" "$work_directory/bundle"
python_version=$(cat "$source_directory/.python-version")
pip_options=(--quiet --no-index --find-links "$work_directory/bundle/wheels" --only-binary :all: --target "$work_directory/site"
  --python-version "$python_version" --platform=manylinux2014_aarch64 --platform=manylinux_2_{17..36}_aarch64)
# These are the two steps of deploy/install.sh. --upgrade lets the second write to the bin directory that the first creates.
python3 -m pip install "${pip_options[@]}" --require-hashes --requirement "$work_directory/bundle/requirements/station.txt"
python3 -m pip install "${pip_options[@]}" --upgrade --no-deps blastwatch
tar -C "$work_directory" -xf "$work_directory/bundle/python.tar.gz"

mkdir -p "$work_directory/lists/partial" "$work_directory/debs" "$root_directory/proc"
apt_command=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::Lists="$work_directory/lists" -oDir::Cache="$work_directory" -oAPT::Sandbox::User=root)
"${apt_command[@]}" update 2>/dev/null || true # a third party's list may have no arm64
(cd "$work_directory/debs" && "${apt_command[@]}" download libc6 libgcc-s1 libstdc++6 zlib1g)
for package in "$work_directory"/debs/*.deb; do dpkg -x "$package" "$root_directory"; done
# ONNX Runtime reads this at import, and would crash on the host's.
for ((core_index = 0; core_index < $(nproc --all); core_index++)); do
  printf 'processor\t: %d\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\nCPU architecture: 8\n' "$core_index"
  printf 'CPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n'
done >"$root_directory/proc/cpuinfo"

edge scan --json --data-dir "$work_directory/none" "$@" >"$work_directory/host.json"
PYTHONPATH=$work_directory/site qemu-aarch64-static -cpu cortex-a72 -L "$root_directory" "$work_directory/python/bin/python3" \
  -P -m edge scan --json --threads 1 --data-dir "$work_directory/none" "$@" >"$work_directory/arm.json"
python3 - "$work_directory/host.json" "$work_directory/arm.json" <<'END'
import json
import sys
from pathlib import Path

from edge.domain.detection import Detection, Lesion
from edge.inference.registry import SHIPPED_MODEL_PATH
from edge.inference.runtime import Model
from train.export.release import check_agreement


def read_detections(path):
    """Return a Detection for each line of the `edge scan --json` output at `path`."""
    detections = []
    for line in Path(path).read_text().splitlines():
        scan = json.loads(line)
        lesions = tuple(Lesion(box["x"], box["y"], box["w"], box["h"], box["score"]) for box in scan["lesions"])
        detections.append(Detection(scan["score"], lesions, diagnosis=scan["diagnosis"]))
    return detections


def count_lesions(detections):
    return sum(len(detection.lesions) for detection in detections)


host_detections = read_detections(sys.argv[1])
arm_detections = read_detections(sys.argv[2])
pairs = list(zip(host_detections, arm_detections, strict=True))
print("lesions on the host and on ARM:", count_lesions(host_detections), count_lesions(arm_detections))
print("diagnoses that differ:", sum(1 for host, arm in pairs if host.diagnosis != arm.diagnosis))
print("largest change in a photo's score:", round(max(abs(host.score - arm.score) for host, arm in pairs), 4))
print(check_agreement(host_detections, arm_detections, Model(SHIPPED_MODEL_PATH).metadata.threshold))
END
