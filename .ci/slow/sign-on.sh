#!/usr/bin/env bash
# Single sign-on works in a real browser against a real OpenID Connect provider, Glewlwyd: logging in, groups, renewal,
# and shutting a user out on either side.
set -euo pipefail

# The package is only unpacked: installing it would start a provider with a well-known password, on every address.
package=$PWD/target/glewlwyd
if ! "$package/usr/bin/glewlwyd" --version &>/dev/null || ! hash chromium-headless-shell 2>/dev/null; then
    apt-get update -qq
    mapfile -t libraries < <(apt-cache depends glewlwyd | awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }')
    apt-get install -qq --yes --no-install-recommends "${libraries[@]}" glewlwyd-common openssl \
        chromium-headless-shell fonts-dejavu-core >/dev/null
    rm -rf "$package" && mkdir -p "$package"
    (cd "$package" && apt-get download -qq glewlwyd && dpkg --extract glewlwyd_*.deb .)
fi
[[ -x target/lint/bin/pip ]] || python3 -m venv target/lint
[[ -x target/lint/bin/playwright ]] || target/lint/bin/pip install --quiet --disable-pip-version-check playwright

PYTHONPATH=python target/lint/bin/python -B tests/browser/sign_on.py \
    "$SLOTWISE" "$(command -v chromium-headless-shell)" "$package"
