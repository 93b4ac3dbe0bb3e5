#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

idm_real_text idm_real_as_text(double value, int digits) {
    char local[64];
    snprintf(local, sizeof local, "%.*g", digits, value);
    /* Only the decimal point depends on the locale; it may take several bytes. */
    idm_real_text real = {""};
    size_t used = 0;
    for (const char *c = local; *c && used + 1 < sizeof real.text; c++) {
        if (strchr("0123456789+-e", *c))
            real.text[used++] = *c;
        else if (used == 0 || real.text[used - 1] != '.')
            real.text[used++] = '.';
    }
    return real;
}

idm_digest_digits idm_digest_as_text(uint64_t digest) {
    idm_digest_digits digits;
    snprintf(digits.text, sizeof digits.text, "%016" PRIx64, digest);
    return digits;
}
