#!/usr/bin/env bash
# apps/demo/make.sh FOLDER [OPTION OF TRAIN...]
# Makes the demo's model again, on Debian: the text, the tokenizer, austen.moe and its loss curve.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=scripts/lib/dependencies.sh
source "$here/../../scripts/lib/dependencies.sh"

(($# > 0)) || die "name a folder for the results"
mkdir -p "$1"
cd "$1"
shift

# Installing the package would bring all of R.
if [[ ! -d package ]]; then
  quietly apt-get download r-cran-janeaustenr
  dpkg --extract r-cran-janeaustenr_*.deb package
fi
need_pypi tokenizers==0.23.3
[[ $here -ef . ]] || cp "$here/config.json" .
"$deps/venv/bin/python" "$here/prepare.py" package/usr/lib/R/site-library/janeaustenr/data/Rdata.rdb .

"$root/scripts/engine" train config.json --data training.txt -o austen.moe --weights-only \
  --steps 3000 --batch 32 --length 256 --lr 0.005 --weight-decay 2 \
  --warmup 100 --schedule cosine --beta2 0.98 --balance-loss 0.02 --z-loss 0.001 \
  --eval-data held-out.txt --eval-every 100 --log loss.jsonl "$@"
"$root/scripts/draw_loss.py" loss.jsonl -o loss.svg
