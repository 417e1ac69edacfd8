/* lmdb_ledger FOLDER default|writemap TEXT: add records to an LMDB database, whose map starts small
 * and grows when it is full. A commit must not change the snapshot of an earlier reader. */
#include <err.h>
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BATCHES 12
#define BATCH_SIZE 100

static MDB_env *environment;
static MDB_dbi table;

static void require(int result) {
    if (result != MDB_SUCCESS)
        errx(1, "%s", mdb_strerror(result));
}

static MDB_txn *begin(unsigned flags) {
    MDB_txn *transaction;
    require(mdb_txn_begin(environment, NULL, flags, &transaction));
    require(mdb_dbi_open(transaction, NULL, 0, &table));
    return transaction;
}

static unsigned long checksum(MDB_txn *transaction) {
    MDB_cursor *cursor;
    MDB_val key, value;
    unsigned long sum = 0;
    require(mdb_cursor_open(transaction, table, &cursor));
    while (mdb_cursor_get(cursor, &key, &value, MDB_NEXT) == MDB_SUCCESS)
        for (size_t i = 0; i < value.mv_size; i++)
            sum = sum * 31 + ((unsigned char *)value.mv_data)[i];
    mdb_cursor_close(cursor);
    return sum;
}

/* Some records replace earlier ones, and some are larger than a page. */
static int add_batch(int batch, const char *text) {
    MDB_txn *transaction = begin(0);
    for (int number = batch * BATCH_SIZE; number < (batch + 1) * BATCH_SIZE; number++) {
        char name[16], record[6000] = {0};
        snprintf(record, sizeof record, "%s %d", text, number);
        MDB_val key = {snprintf(name, sizeof name, "%d", number * 7 % 1000), name};
        MDB_val value = {number % 10 ? 200 : sizeof record, record};
        int result = mdb_put(transaction, table, &key, &value, 0);
        if (result != MDB_SUCCESS) {
            mdb_txn_abort(transaction);
            return result;
        }
    }
    return mdb_txn_commit(transaction);
}

static void grow_map(void) {
    MDB_envinfo state;
    require(mdb_env_info(environment, &state));
    require(mdb_env_set_mapsize(environment, 2 * state.me_mapsize));
    printf("the map grows to %zu\n", 2 * state.me_mapsize);
}

int main(int argc, char **argv) {
    if (argc != 4)
        errx(2, "usage: lmdb_ledger FOLDER default|writemap TEXT");
    unsigned flags = MDB_NOTLS | (strcmp(argv[2], "writemap") == 0 ? MDB_WRITEMAP : 0);
    require(mdb_env_create(&environment));
    require(mdb_env_set_mapsize(environment, 128 << 10));
    require(mdb_env_open(environment, argv[1], flags, 0644));
    for (int batch = 0; batch < BATCHES;) {
        MDB_txn *reader = begin(MDB_RDONLY);
        unsigned long before = checksum(reader);
        int result = add_batch(batch, argv[3]);
        if (checksum(reader) != before)
            errx(1, "a snapshot has changed");
        mdb_txn_abort(reader);
        if (result == MDB_MAP_FULL) {
            grow_map();
        } else {
            require(result);
            printf("batch %d follows %lx\n", batch++, before);
        }
    }
    mdb_env_close(environment);
    return 0;
}
