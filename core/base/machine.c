#include "base/machine.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/parse.h"

/* A word of a cgroup's file. Infinite if there is no such file, or it says "max" or -1. */
static double setting_read(const char *group, const char *name, int word) {
    char path[PATH_MAX + 64], words[2][32] = {"", ""};
    snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INFINITY;
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    double value;
    return count > word && number_scan(words[word], &value) && value > 0 ? value : INFINITY;
}

static double cores_of_group(const char *group, bool unified) {
    double quota = setting_read(group, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    double period = setting_read(group, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
    return isinf(period) ? INFINITY : quota / period;
}

static double memory_of_group(const char *group, bool unified) {
    return setting_read(group, unified ? "memory.max" : "memory.limit_in_bytes", 0);
}

static bool list_has(char *list, const char *name) {
    for (const char *item; (item = strsep(&list, ","));)
        if (strcmp(item, name) == 0)
            return true;
    return false;
}

/* The tightest limit of the process's cgroup and those above it, under version 1 or 2. A container may
 * see its own group at the root, so groups that are missing are passed over. */
static double cgroup_limit(const char *controller, double (*limit_of)(const char *group, bool unified)) {
    double least = INFINITY;
    FILE *memberships = fopen("/proc/self/cgroup", "re");
    if (!memberships)
        return least;
    for (char line[PATH_MAX], group[PATH_MAX]; fgets(line, sizeof line, memberships);) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        const char *path = strsep(&rest, "\n");
        bool unified = path && !*controllers;
        if (!path || !(unified || list_has(controllers, controller)))
            continue;
        int root = snprintf(group, sizeof group, "/sys/fs/cgroup/%s", unified ? "." : controller);
        snprintf(group + root, sizeof group - (size_t)root, "%s/", path);
        for (char *slash; (slash = strrchr(group + root, '/'));) {
            *slash = 0;
            least = fmin(least, limit_of(group, unified));
        }
    }
    fclose(memberships);
    return least;
}

int machine_cores(void) {
    cpu_set_t cores;
    int usable = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return (int)fmin(usable, ceil(cgroup_limit("cpu", cores_of_group)));
}

int64_t machine_memory(void) {
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return (int64_t)fmin(installed, cgroup_limit("memory", memory_of_group));
}
