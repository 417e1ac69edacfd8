# Redis restarts from a snapshot, and then from a rewritten log.
. servers.sh
ask() { redis-cli -p $PORT "$@"; }
is_ready() { [[ $(ask ping) == PONG ]]; }
serve() { start --bind 127.0.0.1 --port $PORT --dir $HOME/vault --enable-debug-command yes "$@"; }
load() {
    seq -f "set $1%g $MARKER" 3000 | ask --pipe | tail -n 1
    redis-benchmark -p $PORT -n 1000 -c 8 -t incr -q > /dev/null
}
await_child() {
    while ask info persistence | grep -E '(in_progress|scheduled):1' > /dev/null; do sleep 0.1; done
    ask info persistence | grep _status
}
summary() { ask dbsize; ask debug digest; }

serve
load saved; ask bgsave; await_child; summary
crash
serve
summary; load added
ask config set appendonly yes; await_child; summary
stop

serve --appendonly yes --appendfsync always
summary; load rewritten; ask bgrewriteaof; load meanwhile; await_child; load logged; summary
crash
serve --appendonly yes
summary
stop
