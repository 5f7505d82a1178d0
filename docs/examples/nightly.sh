#!/bin/sh
# One night, for cron: nightly.sh MATRIX SITE
# It prints only when the night is not green, so cron sends mail only then.
set -u
matrix=$1 site=$2
mkdir -p "$(dirname "$site")"

summary=$(firstbad run "$matrix" --fail-on new --bisect-new --max-time 6h --max-age 14d 2>"$site.log")
status=$?
firstbad report "$matrix" --out "$site" >>"$site.log" 2>&1 || [ "$status" -ne 0 ] || status=4

if [ "$status" -ne 0 ]; then
    printf '%s\n\nThe end of %s:\n' "$summary" "$site.log"
    tail -n 5 "$site.log"
fi
exit "$status"
