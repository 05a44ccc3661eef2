/* Whether a set is large enough to show that a share meets its bound beyond this set. */
#include <math.h>

#include "workload/workload.h"

/* The normal quantile for one-sided 95% confidence. */
#define Z 1.645

/* No set can show that a share is exactly 1, so that bound is held to what this one needs. */
#define NEARLY_ALL 0.99

/* The lower end of Wilson's score interval. */
static double share_at_least(double share, double count) {
    if (count == 0)
        return 0;
    double margin = Z * sqrt(share * (1 - share) / count + Z * Z / (4 * count * count));
    return fmax((share + Z * Z / (2 * count) - margin) / (1 + Z * Z / count), 0);
}

Status support_warn(Workload *workload, const Requirement *requirement, const Judged *output) {
    const Pooled *pooled = &output->pooled;
    Metric metric = requirement->metric;
    if (metric != METRIC_TOP1 && metric != METRIC_BOXES && metric != METRIC_ACCURACY_DROP)
        return OK;
    /* An accuracy drop is bounded through the share of labels on which the candidate does not lose. */
    bool drop = metric == METRIC_ACCURACY_DROP;
    double count = drop                    ? (double)pooled->labelled
                   : metric == METRIC_TOP1 ? (double)pooled->vectors
                                           : (double)(pooled->expected_boxes + pooled->got_boxes) / 2;
    double value = pooled_value(pooled, metric);
    bool met = requirement_admits(requirement, value);
    double share = !met ? 1 : drop ? 1 - (double)pooled->lost / count : value;
    double gained = met && drop ? 1 - share - value : 0, least = share_at_least(share, count) + gained;
    double needed = drop ? 1 - requirement->bound : requirement->bound;
    if (least >= (needed >= 1 ? NEARLY_ALL : needed))
        return OK;
    return report_warn(&workload->run->report, &workload->run->cx->err,
                       "The set is too small to support %s: with %.0f %s of '%s', %s only that %s is at %s "
                       "%.3g, at 95%% confidence.",
                       requirement->text, count, metric == METRIC_BOXES ? "boxes" : "vectors", output->name,
                       met ? "it shows" : "even full agreement would show", metric_specs[metric].name,
                       drop ? "most" : "least", drop ? 1 - least : least);
}
