#!/usr/bin/env bash
# Runs the long fault and scale tests, then the contract tests on each kind of broker that rabbit-qps supports.
# With arguments, runs only the suites that they name. It ends by listing the failed tests, and where their output is kept.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each suite needs a broker of its own.
unset RABBIT_CONN_STRING MANAGEMENT_CONN_STRING

denied_by_4_3='deprecated_features.permit.transient_nonexcl_queues = false
deprecated_features.permit.global_qos = false'

run() { go test -count=1 -p 1 -timeout 20m "$@"; }

# These tests do little but wait.
contract() { run ./integration ./integration/layers -run '^TestContract' -parallel 16; }

suite() {
	case $1 in
	faults) QPS_FAULTS=full run ./integration -run '^TestFault' ;;
	scale) QPS_FAULTS=full run ./integration -run '^Test(Contract)?AtScale' ;;
	3.10.8 | 3.13.7 | 4.2.5) RABBITMQ_VERSION="$1" contract ;;
	strict) RABBITMQ_VERSION=4.2.5 BROKER_CONF="$denied_by_4_3" contract ;;
	quorum) QPS_QUEUE_TYPE=quorum contract ;;
	restricted) QPS_TEST_USER=restricted contract ;;
	*) echo "no such suite: $1" >&2 && return 1 ;;
	esac
}

# make test has run the contract on a plain 4.2.5.
[ $# -gt 0 ] || set -- faults scale 3.10.8 3.13.7 strict quorum restricted
logs=$(mktemp -d "${TMPDIR:-/tmp}/rabbit-qps-faults.XXXXXX")
failed=()
for name; do
	echo "== $name"
	suite "$name" 2>&1 | tee "$logs/$name.log" || failed+=("$name")
done
if [ ${#failed[@]} = 0 ]; then
	rm -r "$logs"
	exit
fi
for name in "${failed[@]}"; do
	echo "== FAILED: $name, whose output is in $logs/$name.log"
	grep -anE '^ *--- FAIL|^panic:' "$logs/$name.log" || tail -n 5 "$logs/$name.log"
done >&2
exit 1
