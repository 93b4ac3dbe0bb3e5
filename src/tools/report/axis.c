#include "tools/report/axis.h"

#include <float.h>
#include <math.h>

#include "base/text.h"

enum { MOST_INTERVALS = 6, MOST_TICKS = 10, LABEL_DIGITS = 12 };

/* A logarithmic axis with this tick has its labels at 1, 2 and 5 times the powers of ten. */
#define THIRD_OF_A_DECADE (1.0 / 3.0)

/* No run writes more than an fp32 holds; within that range no difference below overflows. */
static double bounded(double value) { return fmax(fmin(value, FLT_MAX), -FLT_MAX); }

idm_axis idm_axis_between(double from, double to) {
    return (idm_axis){.from = from, .to = to, .low = INFINITY, .high = -INFINITY};
}

void idm_axis_cover(idm_axis *axis, double value) {
    if (isnan(value)) return;
    axis->low = fmin(axis->low, bounded(value));
    axis->high = fmax(axis->high, bounded(value));
}

/* 1, 2 or 5 times a power of ten. */
static double round_tick(double width) {
    const double least = width / MOST_INTERVALS, power = pow(10.0, floor(log10(least)));
    return power * (least <= power         ? 1.0
                    : least <= 2.0 * power ? 2.0
                    : least <= 5.0 * power ? 5.0
                                           : 10.0);
}

void idm_axis_fit_values(idm_axis *axis) {
    axis->is_logarithmic = axis->low > 0.0 && axis->high > 100.0 * axis->low;
    if (axis->is_logarithmic) {
        axis->low = log10(axis->low);
        axis->high = log10(axis->high);
    }
    const double size = fmax(fmax(fabs(axis->low), fabs(axis->high)), 1e-6);
    const double width = axis->high - axis->low;
    const double margin = width > 1e-9 * size ? 0.04 * width : 0.01 * size;
    axis->low -= margin;
    axis->high += margin;
    axis->tick = round_tick(axis->high - axis->low);
    if (axis->is_logarithmic) axis->tick = fmax(axis->tick, 1.0);
}

void idm_axis_fit_steps(idm_axis *axis) {
    axis->low = 0.0;
    axis->high = fmax(axis->high, 1.0);
    axis->tick = fmax(round_tick(axis->high), 1.0);
}

void idm_axis_fit_bars(idm_axis *axis) {
    axis->low = 0.0;
    if (!(axis->high >= (double)FLT_MIN)) axis->high = MOST_INTERVALS;
    axis->tick = round_tick(axis->high);
    axis->high = ceil(axis->high / axis->tick) * axis->tick;
}

void idm_axis_fit_ratios(idm_axis *axis) {
    const double margin = 0.2; /* in decades; even a single value gets a tick */
    axis->is_logarithmic = true;
    axis->low = log10(axis->low) - margin;
    axis->high = log10(axis->high) + margin;
    const double decades = axis->high - axis->low;
    axis->tick = decades < 3.0 ? THIRD_OF_A_DECADE : fmax(round_tick(decades), 1.0);
}

static double place_of_scaled(const idm_axis *axis, double scaled) {
    return axis->from + (scaled - axis->low) / (axis->high - axis->low) * (axis->to - axis->from);
}

double idm_axis_place(const idm_axis *axis, double value) {
    return place_of_scaled(axis, axis->is_logarithmic ? log10(bounded(value)) : bounded(value));
}

static double scaled_tick(const idm_axis *axis, double number) {
    if (axis->tick != THIRD_OF_A_DECADE) return number * axis->tick;
    const double decade = floor(number / 3.0), third = number - 3.0 * decade;
    return decade + log10(third == 0.0 ? 1.0 : third == 1.0 ? 2.0 : 5.0);
}

typedef struct label_text {
    char text[48];
} label_text;

static label_text label_of(const idm_axis *axis, double scaled) {
    static const char *const prefixes[] = {"n", "µ", "m", "", "k", "M", "G", "T"};
    const double value = axis->is_logarithmic ? pow(10.0, scaled) : scaled;
    const bool has_unit = axis->unit && value > 0.0;
    const double power = has_unit ? fmin(fmax(floor(log10(value) / 3.0 + 1e-9), -3.0), 4.0) : 0.0;
    label_text label;
    snprintf(
        label.text, sizeof label.text, "%s%s%s%s",
        idm_real_as_text(value / pow(1000.0, power), axis->is_logarithmic ? 6 : LABEL_DIGITS).text,
        has_unit ? " " : "", prefixes[(int)power + 3], has_unit ? axis->unit : "");
    return label;
}

static void draw(FILE *out, const idm_axis *axis, double start, double end, bool is_x) {
    const double first = ceil(axis->low / axis->tick);
    for (int i = 0; i < MOST_TICKS; i++) {
        const double scaled = scaled_tick(axis, first + i), at = place_of_scaled(axis, scaled);
        if (scaled > axis->high) break;
        if (axis->is_logarithmic && scaled < axis->low) continue;
        const label_text label = label_of(axis, scaled);
        if (is_x)
            fprintf(out,
                    "<path class=\"grid\" d=\"M%.1f %.1fV%.1f\"/>"
                    "<text class=\"x\" x=\"%.1f\" y=\"%.1f\" dy=\"16\">%s</text>\n",
                    at, start, end, at, start, label.text);
        else
            fprintf(out,
                    "<path class=\"grid\" d=\"M%.1f %.1fH%.1f\"/>"
                    "<text class=\"y\" x=\"%.1f\" y=\"%.1f\" dy=\"4\">%s</text>\n",
                    start, at, end, start - 6.0, at, label.text);
    }
}

void idm_axis_draw_x(FILE *out, const idm_axis *axis, double start, double end) {
    draw(out, axis, start, end, true);
}

void idm_axis_draw_y(FILE *out, const idm_axis *axis, double start, double end) {
    draw(out, axis, start, end, false);
}
