#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli.h"

#define ERASE_LINE "\r\033[K"

static void bar_tell(void *listener, const char *phase, double share) {
    enum { WIDTH = 30 };
    Bar *bar = listener;
    double now = clock_seconds();
    if (now < bar->due)
        return;
    share = fmin(fmax(share, 0), 1);
    char cells[WIDTH + 1] = {0};
    memset(cells, '.', WIDTH);
    memset(cells, '#', (size_t)(share * WIDTH));
    fprintf(stderr, ERASE_LINE "[%s] %3.0f%% %.40s", cells, share * 100, phase);
    *bar = (Bar){.due = now + 0.1, .drawn = true};
}

Progress bar_start(Bar *bar) {
    const char *terminal = getenv("TERM");
    *bar = (Bar){.due = clock_seconds() + 0.25}; /* a quick run shows none */
    bool shown = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    return shown ? (Progress){bar_tell, bar} : (Progress){0};
}

void bar_erase(Bar *bar) {
    if (bar->drawn)
        fputs(ERASE_LINE, stderr);
    bar->drawn = false;
}
