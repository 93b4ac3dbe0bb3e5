/* Formatting that the caller's locale cannot change. */
#ifndef IDM_BASE_TEXT_H
#define IDM_BASE_TEXT_H

typedef struct idm_real_text {
    char text[32];
} idm_real_text;

/* A finite `value` as printf's %g gives it in the C locale. */
idm_real_text idm_real_as_text(double value, int digits);

#endif
