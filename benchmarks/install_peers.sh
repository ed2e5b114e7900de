#!/usr/bin/env bash
# Installs DADApy and R's intRinsic under .peers/, with micromamba. DADApy needs NumPy 1, which has
# no build for a Python later than 3.12.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ ! -x .peers/dadapy/bin/python ]; then
    micromamba create --yes --quiet --prefix "$PWD/.peers/dadapy" -c conda-forge python=3.12 pip
    .peers/dadapy/bin/pip install --quiet dadapy==0.3.4
fi
if [ ! -x .peers/intrinsic/bin/Rscript ]; then
    micromamba create --yes --quiet --prefix "$PWD/.peers/intrinsic" -c conda-forge r-intrinsic
fi
