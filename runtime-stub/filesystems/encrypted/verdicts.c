#include "filesystems/encrypted/verdicts.h"

#include "boundary/ocall.h"

long explain(const char *path, long result) {
    if (!is_verdict(result) && result != NO_KEY_YET)
        return result;
    SCOPED_STAGING();
    ocall(OCALL_VERDICT, result, staging_push(path, strlen(path) + 1), 0);
    return result == NO_KEY_YET ? -EACCES : -EIO;
}
