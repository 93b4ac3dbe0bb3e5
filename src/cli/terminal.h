/* Printing to standard output and standard error, in the ways that all commands share. */
#ifndef IDM_CLI_TERMINAL_H
#define IDM_CLI_TERMINAL_H

#include <jansson.h>
#include <stdio.h>

#include "idembed/status.h"

/* These two print a line to standard error, after "idembed: warning: " or "idembed: note: ". */
void idm_warn(const char *text);
void idm_note(const char *text);

/* Prints a user's text, with '?' for what could break a line or steer a terminal. */
void idm_put_text(const char *text);

/* Prints a JSON value as people write it. */
void idm_put_setting(const json_t *value);

/* Prints an indented JSON document. */
void idm_put_json(const json_t *json);

/* Returns the number of characters in UTF-8 text. */
int idm_text_width(const char *text);

/* Flushes standard output, and fails if any of it was lost. A reader that has left early, as `head`
 * does, is no failure. */
IDM_NODISCARD idm_status idm_finish_stdout(idm_error *error);

#endif
