# Sourced by ci/newer-brokers and ci/nats-cluster, after ci/steps.bash:
# servers as plain processes on loopback, which end with the script.

work=$scratch
declare -A servers=()
# The same packages and features as ci/test, so that both share one build.
everything=(--locked --workspace --all-features)

trap 'for name in "${!servers[@]}"; do stop "$name"; done; clean_up' EXIT

# free_ports COUNT
free_ports() {
    python3 -c 'import socket, sys
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(each.getsockname()[1] for each in held))' "$1"
}

# start NAME COMMAND... runs it in a process group of its own. Its output is in $work/NAME.log.
start() {
    : >"$work/$1.log"
    setsid "${@:2}" >>"$work/$1.log" 2>&1 </dev/null &
    servers[$1]=$!
}

# stop NAME kills it without warning.
stop() {
    kill -KILL -- "-${servers[$1]}"
    wait "${servers[$1]}"
    unset "servers[$1]"
} 2>/dev/null

# eventually COMMAND... repeats it until it succeeds, for up to three minutes.
eventually() {
    local limit=$((SECONDS + 180))
    until "$@"; do
        if [ "$SECONDS" -gt "$limit" ]; then
            echo "$0: gave up on: $*"
            tail -n 15 "$work"/*.log
            return 1
        fi
        sleep 0.2
    done
}

# logged NAME TEXT
logged() { grep -qF -- "$2" "$work/$1.log"; }

# suite TEST [FILTER...]
suite() {
    cargo test "${everything[@]}" --test "$1" -- --ignored --test-threads "${TIDEWIRE_TEST_THREADS:-6}" "${@:2}"
}
