/* What a worker may not do. Each attempt is made in a child, first free and then confined. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "jobs/sandbox.h"
#include "store/disk.h"

enum { ALLOWED, REFUSED, BROKEN };

static int outcome_of(bool (*attempt)(void), bool confined) {
    char folder[] = "/tmp/lockstep-sandbox-XXXXXX";
    assert_non_null(mkdtemp(folder));
    pid_t child = fork();
    if (child == 0) {
        Error err;
        if (chdir(folder) || folder_make("job/out", &err) || file_write("other", "1", 1, &err) ||
            chdir("job") || file_write("model", "1", 1, &err) || (confined && sandbox_enter("out", &err)))
            _exit(BROKEN);
        _exit(attempt() ? ALLOWED : REFUSED);
    }
    int ending;
    assert_int_equal(waitpid(child, &ending, 0), child);
    disk_remove(folder);
    assert_true(WIFEXITED(ending));
    return WEXITSTATUS(ending);
}

static void assert_refused(bool (*attempt)(void)) {
    assert_int_equal(outcome_of(attempt, false), ALLOWED);
    assert_int_equal(outcome_of(attempt, true), REFUSED);
}

static bool make_socket(void) {
    return socket(AF_INET, SOCK_STREAM, 0) >= 0;
}

static bool start_program(void) {
    return execl("/bin/true", "true", (char *)NULL) == 0;
}

/* Signal 0 only asks whether a signal would be allowed. */
static bool signal_parent(void) {
    return kill(getppid(), 0) == 0;
}

static bool change_mode(void) {
    return chmod("model", 0666) == 0;
}

static bool read_outside(void) {
    return open("../other", O_RDONLY) >= 0;
}

static bool write_model(void) {
    return open("model", O_WRONLY) >= 0;
}

static bool do_the_job(void) {
    return open("model", O_RDONLY) >= 0 && creat("out/report", 0666) >= 0;
}

static void calls_are_refused(void **state) {
    (void)state;
    if (!sandbox_probe().seccomp) {
        print_message("this kernel has no seccomp\n");
        skip();
    }
    assert_refused(make_socket);
    assert_refused(start_program);
    assert_refused(signal_parent);
    assert_refused(change_mode);
}

static void files_are_out_of_reach(void **state) {
    (void)state;
    if (!sandbox_probe().landlock) {
        print_message("this kernel has no Landlock\n");
        skip();
    }
    assert_refused(read_outside);
    assert_refused(write_model);
    assert_int_equal(outcome_of(do_the_job, true), ALLOWED);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(calls_are_refused),
                                       cmocka_unit_test(files_are_out_of_reach)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
