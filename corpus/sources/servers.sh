# For a workload that starts its server more than once. The server's output goes to server.log.

# start ARGUMENT...: run the program under test until the workload's `is_ready` succeeds.
start() {
    "$PROGRAM" "$@" >> server.log 2>&1 &
    server=$!
    until is_ready &> /dev/null; do
        kill -0 $server 2> /dev/null || { tail -n 3 server.log >&2; return 1; }
        sleep 0.1
    done
}

await_end() {
    local status=0
    wait $server 2> /dev/null || status=$?
    echo "the server ended with status $status"
}

stop() {
    kill -s "${1:-TERM}" $server
    await_end
}

# Kill the server and its children at one moment, so that none can tidy up.
crash() {
    kill -s STOP $server
    local children=$(cat /proc/$server/task/*/children)
    { kill -s KILL $children $server || true; await_end; } 2> /dev/null
    for child in $children; do
        while grep -qs '^State:.[^Z]' /proc/$child/status; do sleep 0.1; done
    done
}
