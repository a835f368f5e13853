#!/usr/bin/env bash
# The manual builds as a site, in target/book, and every link in it and in the repository's own pages leads somewhere.
set -euo pipefail

tools=$PWD/target/book-tools
[[ -x $tools/bin/lychee ]] || micromamba create --yes --quiet --prefix "$tools" --channel conda-forge mdbook lychee
"$tools/bin/mdbook" build
"$tools/bin/lychee" --offline --include-fragments --no-progress --root-dir "$PWD/target/book" 'target/book/*.html' ./*.md
