/* sqlite_mix WARM_UP MILLISECONDS: transactions on a database in memory, for those two times.
 * Prints the processor's nanoseconds and the transactions of the second part. sqlite_mix COUNT: so
 * many transactions. Prints a digest of all their results.
 *
 * The tables keep their size, and nearly all the time is spent in libsqlite3. */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* So that a rival on the same processor, which started later, is not timed alone. */
#define LINGERING_MILLISECONDS 100

static const char schema[] =
    "create table boat(id integer primary key, name text, port text);"
    "create table catch(id integer primary key, boat int, fish text, kilos real, note text);"
    "create index by_boat on catch(boat, kilos); create index by_fish on catch(fish);"
    "create view numbers as with recursive c(n) as"
    " (select 0 union all select n + 1 from c where n < 4999) select n from c;"
    "insert into boat select n, 'boat ' || n, 'port ' || (n % 7) from numbers where n < 100;"
    "insert into catch select n, n % 100, 'fish ' || (n % 211), n % 97, '{}' from numbers;"
    "create trigger rename after delete on catch begin"
    " update boat set name = printf('boat %05d', old.id) where id = old.boat; end";

/* Each is compiled anew every time, so the parser and the planner run too. */
static const char *const statements[] = {
    "begin",
    "delete from catch where id = ?1 % 5000",
    "insert into catch values(?1 % 5000, ?1 % 100, 'fish ' || (?1 % 211), ?1 % 89 / 2.0,"
    " json_object('day', date(?1 % 9999 * 86400, 'unixepoch')))",
    "update catch set kilos = (kilos + 7) % 97 where fish = 'fish ' || (?1 % 211)",
    "select * from catch where id = ?1 * 31 % 5000",
    "select port, count(*), avg(kilos) from catch join boat on boat.id = boat"
    " where fish = 'fish ' || (?1 * 7 % 211) group by 1 order by 3, 1",
    "select upper(fish), json_extract(note, '$.day') from catch where boat = ?1 % 100"
    " and fish like '%1%' order by kilos desc, id limit 10",
    "select id, rank() over (order by kilos) from catch where id between ?1 % 4000 and ?1 % 4000 + "
    "20",
    "commit",
};

static sqlite3 *database;
static unsigned long digest, transactions;

static void require(int result, int expected) {
    if (result != expected) {
        fprintf(stderr, "%s\n", sqlite3_errmsg(database));
        exit(1);
    }
}

static void transact(void) {
    for (size_t i = 0; i < sizeof statements / sizeof *statements; i++) {
        sqlite3_stmt *statement;
        require(sqlite3_prepare_v2(database, statements[i], -1, &statement, NULL), SQLITE_OK);
        sqlite3_bind_int64(statement, 1, (long)transactions * 7919);
        while (sqlite3_step(statement) == SQLITE_ROW) {
            for (int column = 0; column < sqlite3_column_count(statement); column++) {
                const unsigned char *text = sqlite3_column_text(statement, column);
                while (text && *text) {
                    digest = digest * 31 + *text++;
                }
            }
        }
        require(sqlite3_finalize(statement), SQLITE_OK);
    }
    transactions++;
}

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Reading the clock counts as a call, which could bring a shuffle on. */
static void transact_for(long milliseconds) {
    for (long end = now(CLOCK_MONOTONIC) + milliseconds * 1000000; now(CLOCK_MONOTONIC) < end;) {
        for (int i = 0; i < 4; i++) {
            transact();
        }
    }
}

int main(int argc, char **argv) {
    require(sqlite3_open(":memory:", &database), SQLITE_OK);
    require(sqlite3_exec(database, schema, NULL, NULL, NULL), SQLITE_OK);
    if (argc == 3) {
        transact_for(strtol(argv[1], NULL, 10));
        unsigned long before = transactions;
        long start = now(CLOCK_PROCESS_CPUTIME_ID);
        transact_for(strtol(argv[2], NULL, 10) + 1);
        printf("%ld %lu\n", now(CLOCK_PROCESS_CPUTIME_ID) - start, transactions - before);
        transact_for(LINGERING_MILLISECONDS);
        return 0;
    }
    while (argc == 2 && transactions < strtoul(argv[1], NULL, 10)) {
        transact();
    }
    printf("%lx\n", digest);
    return 0;
}
