#include "jobs/process.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "jobs/job.h"

enum {
    TICK_MILLISECONDS = 100,
    OVERTIME_SECONDS = 2, /* and a twentieth of the limit: a run that notices it still writes its rows */
    LAUNCHER_SECONDS = 10 /* for a launcher to withdraw its job */
};

typedef struct Process {
    const Launch *launch;
    pid_t pid;
    int output;
    double started, told_to_stop; /* 0 until then */
    bool unwanted, late, bloated;
    char line[400], complaint[400];
    size_t line_length;
} Process;

static Status command_spawn(Process *process, const char *program, char *const *argv, int output,
                            Error *err) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&files);
    int fault = posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0) ||
                        posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) ||
                        posix_spawn_file_actions_adddup2(&files, output, STDERR_FILENO) ||
                        posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1)
                    ? ENOMEM
                    : posix_spawn(&process->pid, program, &files, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return fault ? FAIL(err, ERR_IO, "cannot start a worker: %s", strerror(fault)) : OK;
}

static Status worker_spawn(Process *process, int output, Error *err) {
    const Launch *launch = process->launch;
    char *folder = (char *)launch->folder;
    /* This name stays good when an upgrade replaces the program's file. */
    if (!launch->launcher)
        return command_spawn(process, "/proc/self/exe", (char *[]){"lockstep", "worker", folder, NULL},
                             output, err);

    Path program = {0};
    if (readlink("/proc/self/exe", program.text, sizeof program.text - 1) < 0)
        return FAIL(err, ERR_IO, "cannot find the program's own file: %s", strerror(errno));
    char *replaced = strstr(program.text, " (deleted)");
    if (replaced)
        *replaced = 0;
    LOCAL_TEXT(script);
    text_printf(&script, "export JOB_THREADS=%lld JOB_MEMORY_MB=%lld JOB_MINUTES=%.0f; exec %s \"$@\"",
                (long long)launch->threads, (long long)(launch->memory_limit >> 20) * 5 / 4 + 256,
                ceil(launch->time_limit * 1.05 / 60) + 1, launch->launcher);
    TRY(text_status(&script, err));
    char *argv[] = {"sh", "-c", script.bytes, "worker-launcher", program.text, "worker", folder, NULL};
    return command_spawn(process, "/bin/sh", argv, output, err);
}

static void line_handle(Process *process) {
    char *line = process->line, *phase;
    line[process->line_length] = 0;
    process->line_length = 0;
    if (strncmp(line, JOB_PROGRESS, strlen(JOB_PROGRESS)) != 0) {
        size_t used = strlen(process->complaint);
        if (*line)
            snprintf(process->complaint + used, sizeof process->complaint - used, "%s%.300s",
                     used ? "; " : ": ", line);
        return;
    }
    /* Time in a launcher's own queue does not count against the limit. */
    if (!process->started)
        process->started = clock_seconds();
    double share = fmin(fmax(strtod(line + strlen(JOB_PROGRESS), &phase), 0), 1);
    const Watch *watch = &process->launch->watch;
    process->unwanted |= !watch->tell(watch->watcher, phase + (*phase == ' '), share);
}

/* False once the output has closed. */
static bool output_read(Process *process) {
    if (poll(&(struct pollfd){process->output, POLLIN}, 1, TICK_MILLISECONDS) <= 0)
        return true;
    char bytes[1024];
    ssize_t count = read(process->output, bytes, sizeof bytes);
    for (ssize_t i = 0; i < count; i++) {
        if (bytes[i] == '\n')
            line_handle(process);
        else if (process->line_length + 1 < sizeof process->line)
            process->line[process->line_length++] = bytes[i];
    }
    return count > 0;
}

static void scratch_weigh(Process *process) {
    const Launch *launch = process->launch;
    process->bloated |= disk_usage(path_of("%s/" JOB_OUT, launch->folder).text) > launch->max_scratch;
}

static void stop_if_due(Process *process) {
    const Launch *launch = process->launch;
    double now = clock_seconds();
    process->unwanted |= !launch->watch.tell(launch->watch.watcher, NULL, 0);
    process->late |=
        process->started && now > process->started + launch->time_limit * 1.05 + OVERTIME_SECONDS;
    scratch_weigh(process);
    if (!process->unwanted && !process->late && !process->bloated)
        return;
    if (launch->launcher && !process->told_to_stop) {
        process->told_to_stop = now;
        kill(-process->pid, SIGTERM);
    } else if (!launch->launcher || now > process->told_to_stop + LAUNCHER_SECONDS) {
        kill(-process->pid, SIGKILL);
    }
}

/* Leaves it unreaped, so that its group's number cannot yet be another's. */
static bool has_ended(const Process *process) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)process->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
}

static Status ending_explain(const Process *process, int ending, Error *err) {
    const Launch *launch = process->launch;
    if (process->unwanted)
        return FAIL(err, ERR_INVALID, "the worker was stopped");
    if (process->bloated)
        return FAIL(err, ERR_INVALID,
                    "the run's files outgrew the limit of %lld bytes of scratch space; the server's operator "
                    "can raise --max-scratch",
                    (long long)launch->max_scratch);
    if (process->late)
        return FAIL(err, ERR_INVALID, "the time limit of %g s is met, and the worker was stopped",
                    launch->time_limit);
    if (WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL)
        return FAIL(err, ERR_INVALID,
                    "the worker was killed, most likely because the machine ran out of memory "
                    "(the run's memory limit is %lld MiB)",
                    (long long)(launch->memory_limit >> 20));
    if (WIFSIGNALED(ending))
        return FAIL(err, ERR_INVALID, "the worker crashed (%s)%s",
                    sigdescr_np(WTERMSIG(ending)) ?: "unknown signal", process->complaint);
    if (WEXITSTATUS(ending) != 0)
        return FAIL(err, ERR_INVALID, "the worker%s ended with status %d%s",
                    launch->launcher ? " or its launcher" : "", WEXITSTATUS(ending), process->complaint);
    return OK;
}

Status process_run(const Launch *launch, Error *err) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL(err, ERR_IO, "cannot start a worker: %s", strerror(errno));
    CLEANUP(descriptor_close) int output = ends[0];
    Process process = {.launch = launch, .output = output, .started = launch->launcher ? 0 : clock_seconds()};
    Status status = worker_spawn(&process, ends[1], err);
    close(ends[1]);
    TRY(status);

    useconds_t pause = 100;
    for (bool open = true; !has_ended(&process); stop_if_due(&process)) {
        if (open)
            open = output_read(&process);
        else
            usleep(pause = MIN(pause * 2, TICK_MILLISECONDS * 1000));
    }
    kill(-process.pid, SIGKILL);
    /* Its last words may still be in the pipe. */
    for (int i = 0; i < 64 && poll(&(struct pollfd){output, POLLIN}, 1, 0) > 0 && output_read(&process);)
        i++;
    int ending = 0;
    waitpid(process.pid, &ending, 0);
    scratch_weigh(&process);
    return ending_explain(&process, ending, err);
}
