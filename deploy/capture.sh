#!/usr/bin/env bash
# Takes one photo into the directory FOLDER, and deletes all but the newest KEEP photos that it took.
# A frame darker than DARKEST_LUX is dropped. Arguments go to rpicam-still.
set -euo pipefail
output_directory=${FOLDER:-/srv/camera/pi}
max_photo_count=${KEEP:-1500}
min_lux=${DARKEST_LUX:-50}
request_file=${REQUEST:-/var/lib/blastwatch/requests/photo/request}

# A photo that was requested with the page's "Take photo" is kept at any brightness.
if [ -e "$request_file" ]; then
  rm -f "$request_file"
  min_lux=0
fi
mkdir -p "$output_directory"
cd "$output_directory"

# The watcher ignores the hidden names, and sees the finished photo appear at once.
trap 'rm -f .capture.jpg .capture.txt' EXIT
TZ=UTC rpicam-still --nopreview --timeout 3000 --autofocus-on-capture --output .capture.jpg \
  --metadata .capture.txt --metadata-format txt "$@"
timestamp=$(date -u +%Y%m%dT%H%M%SZ)

# Night is detected by illuminance, because the clock may be wrong.
lux=$(sed -n 's/^Lux=\([0-9]\+\).*/\1/p' .capture.txt 2>/dev/null || true)
if [ -n "$lux" ] && ((10#$lux < min_lux)); then
  echo "Too dark ($lux lux), so the photo is dropped."
  exit
fi

# The number comes first, so that a wrong clock neither overwrites a photo nor prunes the wrong ones.
shopt -s nullglob extglob
captured_files=(capture-[0-9][0-9][0-9][0-9][0-9][0-9][0-9]?(-+([0-9])T+([0-9])Z).jpg)
last_number=0
if ((${#captured_files[@]})); then last_number=$((10#${captured_files[-1]:8:7})); fi
for ((index = 0; index <= ${#captured_files[@]} - max_photo_count; index++)); do
  rm -- "${captured_files[index]}"
done

sync .capture.jpg
mv .capture.jpg "$(printf 'capture-%07d-%s.jpg' $((last_number + 1)) "$timestamp")"
