# MariaDB on the settings that it was compiled with, and the files in data/.
. servers.sh

sql() { mariadb --no-defaults -h 127.0.0.1 -P $PORT -u root -N "$@"; }
is_ready() { sql -e 'select 1'; }
serve() {
    start --no-defaults --datadir=$HOME/data --socket=$HOME/socket --bind-address=127.0.0.1 --port=$PORT
}
