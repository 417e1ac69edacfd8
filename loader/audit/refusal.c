#include "audit/audit.h"
#include "audit/call.h"

#define REMEMBERED 64

long refuse(long error, const char *what) {
    static const char *told[REMEMBERED];
    for (size_t i = 0; i < REMEMBERED && told[i] != what && !audit.is_replaying; i++) {
        if (!told[i]) {
            told[i] = what;
            message(REFUSAL "%s", what);
            break;
        }
    }
    return error;
}
