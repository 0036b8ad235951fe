#!/usr/bin/env bash
set -euo pipefail

usage() {
	cat >&2 <<'USAGE'
A throwaway RabbitMQ on loopback, with its own ports, epmd and data folder.

  broker.sh run COMMAND...     start a broker, run COMMAND with RABBIT_CONN_STRING and
                               MANAGEMENT_CONN_STRING set, then remove the broker
  broker.sh install            find or install RabbitMQ, and print the folder of its scripts

For tests that kill and restart nodes:

  broker.sh prepare DIR NODES  configure a cluster in DIR, and print each node's two URLs
  broker.sh epmd DIR           run its epmd in the foreground; start this first
  broker.sh node DIR N         run node N (from 1) in the foreground, logging to standard output
  broker.sh ctl DIR N ARGS...  run rabbitmqctl against node N

  RABBITMQ_VERSION  the exact version to run; by default 4.2.5, or failing that the machine's
  BROKER_CONF       further lines for rabbitmq.conf
  BROKER_ADVANCED   the contents of advanced.config
  BROKER_PLUGINS    plugins besides rabbitmq_management, separated by commas
USAGE
	exit 2
}

say() { echo "broker: $*" >&2; }
die() { say "$@" && exit 1; }

version=${RABBITMQ_VERSION:-4.2.5}
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rabbit-qps/rabbitmq-$version

from_conda() {
	local conda
	if [ ! -x "$prefix/lib/rabbitmq/sbin/rabbitmq-server" ]; then
		conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
		say "installing RabbitMQ $version from conda-forge into $prefix"
		if ! "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "rabbitmq-server=$version" >&2; then
			rm -rf "$prefix"
			return 1
		fi
	fi
	echo "$prefix/lib/rabbitmq/sbin"
}

from_machine() {
	local server sbin
	# Debian and Red Hat put a wrapper on the PATH that switches to the system broker's user.
	server=$(PATH=/usr/lib/rabbitmq/bin:$PATH command -v rabbitmq-server) || return 1
	sbin=$(dirname "$server")
	if [ -n "${RABBITMQ_VERSION:-}" ] && [ "$("$sbin/rabbitmqctl" version)" != "$version" ]; then
		die "RabbitMQ $version needs micromamba, mamba or conda: $server is another version"
	fi
	echo "$sbin"
}

from_debian() {
	command -v apt-get >/dev/null || return 1
	say "installing Debian's rabbitmq-server, without starting its service"
	"$(dirname "$0")/apt-install.sh" rabbitmq-server && from_machine
}

install() {
	from_conda || from_machine || from_debian ||
		die "found no RabbitMQ and no way to install one: install rabbitmq-server or micromamba"
}

# enter DIR points Erlang and RabbitMQ at the cluster in DIR, and away from the machine's own broker.
enter() {
	dir=$(cd "$1" && pwd)
	sbin=$(cat "$dir/sbin")
	# conda keeps the matching Erlang three folders up.
	[ ! -x "$sbin/../../../bin/erl" ] || PATH=$sbin/../../../bin:$PATH
	export HOME=$dir ERL_EPMD_ADDRESS=127.0.0.1 ERL_CRASH_DUMP_SECONDS=0 RABBITMQ_CONF_ENV_FILE=$dir/none
	[ ! -f "$dir/ports" ] || export ERL_EPMD_PORT=$(($(cat "$dir/ports")))
}

# free_ports N prints the first of N free ports in a row. They lie below the
# ephemeral range, so that no outgoing connection takes one while its node is down.
free_ports() {
	erl -noshell -eval '
		Free = fun(Port) -> element(1, gen_tcp:listen(Port, [{ip, loopback}])) =:= ok end,
		Pick = fun Again() ->
			First = 10000 + rand:uniform(22000),
			case lists:all(Free, lists:seq(First, First + '"$1"' - 1)) of true -> First; false -> Again() end
		end,
		io:format("~b~n", [Pick()]), halt().'
}

# The ports of node N follow epmd's.
amqp_port() { echo $((ERL_EPMD_PORT + 3 * $1 - 2)); }
management_port() { echo $((ERL_EPMD_PORT + 3 * $1 - 1)); }
distribution_port() { echo $((ERL_EPMD_PORT + 3 * $1)); }
node_name() { echo "qps$1@localhost"; }

prepare() {
	local nodes=$2 n peer
	mkdir -p "$1"
	install >"$1/sbin"
	enter "$1"
	ERL_EPMD_PORT=$(free_ports $((1 + 3 * nodes)))
	echo "$ERL_EPMD_PORT" >"$dir/ports"
	(umask 077 && od -An -N16 -tx1 /dev/urandom | tr -d ' \n' >"$dir/.erlang.cookie")
	echo "${BROKER_ADVANCED:-[].}" >"$dir/advanced.config"
	for n in $(seq "$nodes"); do
		mkdir -p "$dir/$n"
		echo "[rabbitmq_management${BROKER_PLUGINS:+,$BROKER_PLUGINS}]." >"$dir/$n/plugins"
		{
			echo "listeners.tcp.1 = 127.0.0.1:$(amqp_port "$n")"
			echo "management.tcp.ip = 127.0.0.1"
			echo "management.tcp.port = $(management_port "$n")"
			if [ "$nodes" -gt 1 ]; then
				echo "cluster_formation.peer_discovery_backend = classic_config"
				for peer in $(seq "$nodes"); do
					echo "cluster_formation.classic_config.nodes.$peer = $(node_name "$peer")"
				done
			fi
			echo "${BROKER_CONF:-}"
		} >"$dir/$n/rabbitmq.conf"
		echo "amqp://guest:guest@127.0.0.1:$(amqp_port "$n")/ http://guest:guest@127.0.0.1:$(management_port "$n")/"
	done
}

run_epmd() {
	enter "$1"
	exec epmd
}

loopback_only='-kernel inet_dist_use_interface {127,0,0,1}'

run_node() {
	enter "$1"
	local home=$dir/$2
	# A node that finds no epmd starts one as a daemon, which would outlive it.
	for _ in $(seq 100); do
		epmd -names &>/dev/null && break
		sleep 0.1
	done
	epmd -names &>/dev/null || die "epmd is not running: start \"broker.sh epmd $dir\" first"
	ulimit -n 65536 2>/dev/null || ulimit -n "$(ulimit -Hn)"
	# RUNNING_UNDER_SYSTEMD makes the start script exec the VM, so that signals to this process reach the node.
	# The +sbwt flags stop idle schedulers from spinning on cores that the tests need.
	RUNNING_UNDER_SYSTEMD=true \
		RABBITMQ_NODENAME=$(node_name "$2") RABBITMQ_DIST_PORT=$(distribution_port "$2") \
		RABBITMQ_CONFIG_FILE=$home/rabbitmq.conf RABBITMQ_CONFIG_FILES=$home/none \
		RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config RABBITMQ_ENABLED_PLUGINS_FILE=$home/plugins \
		RABBITMQ_MNESIA_BASE=$home/data RABBITMQ_LOG_BASE=$home/log RABBITMQ_LOGS=- \
		RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+Bd +sbwt none +sbwtdcpu none +sbwtdio none $loopback_only" \
		exec "$sbin/rabbitmq-server"
}

run_ctl() {
	enter "$1"
	RABBITMQ_CTL_ERL_ARGS=$loopback_only exec "$sbin/rabbitmqctl" -n "$(node_name "$2")" "${@:3}"
}

# Nothing in a throwaway broker is worth a graceful stop.
remove() {
	disown -a
	kill -KILL "${started[@]}" 2>/dev/null || true
	for _ in $(seq 50); do
		kill -0 "${started[@]}" 2>/dev/null || break
		sleep 0.1
	done
	rm -rf "$scratch"
}

run() {
	local urls node
	scratch=$(mktemp -d "${TMPDIR:-/tmp}/rabbit-qps-broker.XXXXXX")
	started=()
	trap remove EXIT
	trap 'exit 130' INT
	trap 'exit 143' TERM HUP
	urls=$("$0" prepare "$scratch" 1)
	say "starting RabbitMQ from $(cat "$scratch/sbin")"
	# In process groups of their own, so that after Ctrl-C the broker is still there while COMMAND stops.
	set -m
	"$0" epmd "$scratch" </dev/null &>/dev/null &
	started+=($!)
	"$0" node "$scratch" 1 </dev/null &>"$scratch/log" &
	node=$!
	started+=("$node")
	set +m
	local deadline=$((SECONDS + 180))
	until grep -qs 'Server startup complete' "$scratch/log"; do
		if ! kill -0 "$node" 2>/dev/null || [ $SECONDS -gt $deadline ]; then
			tail -n 40 "$scratch/log" >&2
			die "RabbitMQ did not start"
		fi
		sleep 0.2
	done
	say "ready at ${urls//guest:guest@/}"
	RABBIT_CONN_STRING=${urls% *} MANAGEMENT_CONN_STRING=${urls#* } "$@"
}

case ${1:-}:$# in
run:1 | ctl:[123]) usage ;;
run:*) run "${@:2}" ;;
install:1) install ;;
prepare:3) prepare "${@:2}" ;;
epmd:2) run_epmd "$2" ;;
node:3) run_node "${@:2}" ;;
ctl:*) run_ctl "${@:2}" ;;
*) usage ;;
esac
