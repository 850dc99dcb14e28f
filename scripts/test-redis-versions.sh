#!/bin/sh
# Runs the tests that talk to Redis on other servers than the one on the PATH.
# It needs micromamba, and installs each server from conda-forge.
#
#   scripts/test-redis-versions.sh                    the oldest and the newest Redis
#   scripts/test-redis-versions.sh valkey-server=9.1  any others
#
# SERVERS_DIR keeps the servers between runs. PACKAGES replaces the list of packages.
set -eu

cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- redis-server=6.2.5 redis-server
if [ -z "${SERVERS_DIR:-}" ]; then
	SERVERS_DIR=$(mktemp -d)
	trap 'rm -rf "$SERVERS_DIR"' EXIT
fi
PACKAGES=${PACKAGES:-$(go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... |
	awk '/\/redistest[] ]/ && $1 !~ /\/chaos$/ { print $1 }')}

failed=
for spec; do
	prefix=$SERVERS_DIR/$(echo "$spec" | tr '=' '-')
	server=$prefix/bin/${spec%%=*}
	[ -x "$server" ] || micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$spec"
	"$server" --version
	# shellcheck disable=SC2086 # a list of packages
	SNOWSHED_REDIS_SERVER=$server go test -count=1 $PACKAGES || failed="$failed $spec"
done
[ -z "$failed" ] || { echo "failed on:$failed" >&2; exit 1; }
