#!/usr/bin/env bash
# `cargo install --locked`, from a git URL and from the packaged crates, gives a binary that runs the demo with no source
# in reach. Both install what is committed. They are debug builds, which share the checkout's compiled dependencies.
set -euo pipefail

checkout=$PWD dir=$(mktemp -d)
clone=$dir/slotwise-${dir##*.} unpacked=$dir/unpacked
# Cargo keeps copies of a repository, under its name.
remove_sources() { rm -rf "$clone" "$unpacked" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${clone##*/}"-*; }
trap 'remove_sources; rm -r "$dir"' EXIT
# With a wrapper, Cargo keeps these builds of Slotwise's own crates apart from the checkout's.
export CARGO_INCREMENTAL=0 RUSTC_WORKSPACE_WRAPPER=env
cargo_install() { cargo install --locked --debug --target-dir "$checkout/target" --root "$dir/$1" "${@:2}"; }

git clone --quiet . "$clone"
cargo package --locked --workspace --exclude slotwise-nvml --no-verify --manifest-path "$clone/Cargo.toml" \
    --target-dir "$dir/packed"

# No registry has the other crates yet, so they are patched in. That takes their source and checksum out of the lock
# file, and every other line stays in force.
mkdir -p "$unpacked/siblings"
echo '[patch.crates-io]' >"$dir/config.toml"
for crate in "$dir"/packed/package/*.crate; do
    name=$(basename "${crate%-[0-9]*}") folder=$unpacked
    if [[ $name != slotwise ]]; then
        folder=$unpacked/siblings/$name
        mkdir "$folder"
        echo "$name.path = '$folder'" >>"$dir/config.toml"
    fi
    tar --extract --touch --strip-components 1 --file "$crate" --directory "$folder"
    cmp --silent LICENSE "$folder/LICENSE" || { echo "$name has no licence: link LICENSE into its folder" >&2 && exit 1; }
done
cmp "$clone/README.md" "$unpacked/README.md"
sed -i '/^name = "slotwise-/,/^$/ { /^\(source\|checksum\) = /d }' "$unpacked/Cargo.lock"
# A package has no profiles, and a debug build needs them to keep up with the demo.
awk '/^\[/ { keep = /^\[profile/ } keep' "$clone/Cargo.toml" >>"$dir/config.toml"

cargo_install from-git --git "file://$clone" slotwise
cargo_install from-package --path "$unpacked" --config "$dir/config.toml"

remove_sources
for source in from-git from-package; do
    echo "== The demo, installed $source"
    mkdir "$dir/$source/empty"
    (cd "$dir/$source/empty" && SLOTWISE=$dir/$source/bin/slotwise "$checkout/.ci/checks/demo.sh")
done
