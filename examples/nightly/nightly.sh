#!/bin/sh
# One night's batch, on the datasets that setup.sh made in the working directory.
# Usage: nightly.sh [--restart]
exec dsfs run --name NIGHTLY "$@" -- "$(dirname "$0")/steps.sh"
