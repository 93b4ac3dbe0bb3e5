#include "data/frame.h"

#include "data/habits.h"
#include "data/names.h"

idm_status idm_frame_init(idm_frame *frame, const idm_config *config, idm_error *error) {
    const int64_t inputs = idm_model_inputs_end(config);
    *frame = (idm_frame){.config = config,
                         .positions = idm_calloc(inputs, sizeof *frame->positions),
                         .arrays = idm_calloc(inputs * IDM_ARRAY_DEPTH, sizeof *frame->arrays),
                         .marks = idm_calloc(inputs, 1),
                         .marks_lock = PTHREAD_MUTEX_INITIALIZER};
    if (frame->positions && frame->arrays && frame->marks) return IDM_OK;
    return idm_out_of_memory(error, "the columns");
}

void idm_frame_release(idm_frame *frame) {
    idm_buffer_release(&frame->names);
    idm_buffer_release(&frame->matched_names);
    free(frame->marks);
    free(frame->arrays);
    free(frame->positions);
}

void idm_frame_begin(idm_frame *frame, int64_t rows, int64_t first_row) {
    frame->rows = rows;
    frame->first_row = first_row;
    frame->names.size = 0;
    atomic_store_explicit(&frame->has_marks, false, memory_order_relaxed);
}

idm_status idm_frame_add_name(idm_frame *frame, const char *name, idm_error *error) {
    return idm_buffer_append(&frame->names, name, (int64_t)strlen(name) + 1, error);
}

/* Spoils the names: those that other inputs have taken cannot be what `name` meant. */
static idm_status refuse_absent(const idm_frame *frame, idm_cells *names, const char *name,
                                idm_error *error) {
    for (int64_t input = 0; input < idm_model_inputs_end(frame->config); input++)
        if (frame->positions[input] >= 0) names->items[frame->positions[input]].length = 0;
    const idm_span nearest = idm_nearest_name(names, name);
    if (nearest.length == 0) return idm_fail(error, IDM_ERR_DATA, "there is no column '%s'", name);
    return idm_fail(error, IDM_ERR_DATA,
                    "there is no column '%s'; the nearest unused one is '%.*s'", name,
                    idm_shown_length(nearest.text, nearest.length), nearest.text);
}

static idm_status find_positions(idm_frame *frame, idm_cells *names, const json_t *index,
                                 idm_error *error) {
    const int64_t inputs = idm_model_inputs_end(frame->config);
    frame->positions[IDM_LABEL_INPUT] = IDM_ABSENT_NAME;
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; input < inputs; input++) {
        const char *name = idm_input_name(frame->config, input);
        frame->positions[input] = name ? idm_position_of_name(index, name) : IDM_ABSENT_NAME;
    }
    for (int64_t input = IDM_FIRST_NUMERIC_INPUT; input < inputs; input++) {
        const char *name = idm_input_name(frame->config, input);
        if (!name || frame->positions[input] >= 0) continue;
        if (frame->positions[input] == IDM_ABSENT_NAME)
            return refuse_absent(frame, names, name, error);
        return idm_fail(error, IDM_ERR_DATA, "there is more than one column '%s'", name);
    }
    return IDM_OK;
}

idm_status idm_frame_match(idm_frame *frame, idm_error *error) {
    const idm_buffer *given = &frame->names;
    idm_buffer *matched = &frame->matched_names;
    if (given->size > 0 && given->size == matched->size &&
        memcmp(given->bytes, matched->bytes, (size_t)given->size) == 0)
        return IDM_OK;
    matched->size = 0;
    idm_cells names = {.items = idm_calloc(given->size, sizeof *names.items)};
    if (!names.items) return idm_out_of_memory(error, "the columns");
    for (int64_t at = 0; at < given->size; at += (int64_t)strlen(given->bytes + at) + 1)
        names.items[names.count++] = idm_trim(idm_span_of(given->bytes + at));
    json_t *index = NULL;
    idm_status status = idm_index_names(&names, &index, error);
    if (status == IDM_OK) status = find_positions(frame, &names, index, error);
    if (status == IDM_OK) status = idm_buffer_append(matched, given->bytes, given->size, error);
    json_decref(index);
    free(names.items);
    return status;
}

static void find_marks(idm_frame *frame) {
    const int64_t inputs = idm_model_inputs_end(frame->config);
    for (int64_t input = 0; input < inputs; input++) {
        const int64_t rows =
            frame->positions[input] < 0 ? 0 : idm_min(frame->rows, IDM_HABIT_SAMPLES);
        int seen = 0;
        for (int64_t row = 0; row < rows; row++) {
            const idm_datum datum = idm_datum_at(idm_frame_array(frame, input), row);
            seen = idm_seen_with_cell(seen, idm_cell_like(&datum), false);
        }
        frame->marks[input] = (char)seen;
    }
    idm_decide_marks(frame->marks, inputs, ',');
}

int idm_frame_marks(idm_frame *frame, int64_t input) {
    if (!atomic_load(&frame->has_marks)) {
        pthread_mutex_lock(&frame->marks_lock);
        if (!atomic_load(&frame->has_marks)) find_marks(frame);
        atomic_store(&frame->has_marks, true);
        pthread_mutex_unlock(&frame->marks_lock);
    }
    return frame->marks[input];
}
