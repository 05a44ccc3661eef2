#include "jobs/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/platform.h"
#include "store/disk.h"

/* Debian 12's header predates this right. */
#define RIGHT_TRUNCATE (1ULL << 14)
#define RIGHTS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define RIGHTS_WRITE                                                                                         \
    (RIGHTS_READ | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |                             \
     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |          \
     RIGHT_TRUNCATE)

static const char *const readable[] = {
    ".",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/etc/ld.so.cache",
    "/dev/urandom",
    "/proc/cpuinfo",
    "/proc/self",
    "/sys/devices/system/cpu",
#if SANITIZED
    "/proc",
#endif
};

/* Landlock does not govern the network, other processes, or a file's mode, owner and times. */
static const char *const refused_calls[] = {
    "socket",
    "socketpair",
    "connect",
    "bind",
    "listen",
    "io_uring_setup",
    "execve",
    "execveat",
    "fork",
    "vfork",
    "kill",
    "tkill",
    "rt_sigqueueinfo",
    "rt_tgsigqueueinfo",
    "pidfd_open",
    "pidfd_send_signal",
    "pidfd_getfd",
    "process_vm_readv",
    "process_vm_writev",
    "setsid",
    "setpgid",
    "setpriority",
    "setrlimit",
    "ioctl",
    "chmod",
    "fchmod",
    "fchmodat",
    "chown",
    "fchown",
    "lchown",
    "fchownat",
    "truncate",
    "utime",
    "utimes",
    "futimesat",
    "utimensat",
    "setxattr",
    "lsetxattr",
    "fsetxattr",
    "removexattr",
    "lremovexattr",
    "fremovexattr",
    "flock",
    "link",
    "linkat",
    "symlink",
    "symlinkat",
    "mknod",
    "mknodat",
    "open_by_handle_at",
    "mount",
    "umount2",
    "unshare",
    "setns",
    "chroot",
    "pivot_root",
    "bpf",
    "perf_event_open",
    "userfaultfd",
    "keyctl",
    "add_key",
    "request_key",
    "shmget",
    "shmat",
    "msgget",
    "semget",
    "mq_open",
    "init_module",
    "finit_module",
    "delete_module",
    "kexec_load",
    "kexec_file_load",
    "reboot",
    "swapon",
    "swapoff",
#if !SANITIZED
    "ptrace", /* the leak checker stops the process with it */
#endif
};

static long landlock_version(void) {
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

Sandbox sandbox_probe(void) {
    return (Sandbox){.landlock = landlock_version() >= 1, .seccomp = prctl(PR_GET_SECCOMP) >= 0};
}

/* A path that this system lacks needs no rule. */
static bool rule_add(int rules, const char *path, uint64_t rights) {
    CLEANUP(descriptor_close) int fd = open(path, O_PATH | O_CLOEXEC);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) != 0)
        return true;
    struct landlock_path_beneath_attr rule = {S_ISDIR(info.st_mode) ? rights : LANDLOCK_ACCESS_FS_READ_FILE,
                                              fd};
    return syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

static int object_allow(struct dl_phdr_info *object, size_t size, void *rules) {
    (void)size;
    return !rule_add(*(int *)rules, object->dlpi_name[0] ? object->dlpi_name : "/proc/self/exe", RIGHTS_READ);
}

static Status files_restrict(const char *writable, Error *err) {
    /* Versions 1, 2 and 3 know 13, 14 and 15 rights. */
    long version = landlock_version();
    struct landlock_ruleset_attr handled = {(1ULL << (version < 3 ? 12 + version : 15)) - 1};
    CLEANUP(descriptor_close)
    int rules = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool made = rules >= 0 && rule_add(rules, writable, RIGHTS_WRITE & handled.handled_access_fs);
    for (size_t i = 0; made && i < COUNT_OF(readable); i++)
        made = rule_add(rules, readable[i], RIGHTS_READ);
    /* Only a model shows whether it has opaque nodes, and loading onnxruntime for every run would be slow. */
    const char *library = getenv("LOCKSTEP_ONNXRUNTIME");
    struct stat info;
    if (made && library && stat(library, &info) == 0 && S_ISREG(info.st_mode))
        made = rule_add(rules, library, RIGHTS_READ);
    /* A sanitizer reads the program and its libraries to name the functions in a trace. */
    made = made && (!SANITIZED || dl_iterate_phdr(object_allow, &rules) == 0);
    if (!made || syscall(SYS_landlock_restrict_self, rules, 0) != 0)
        return FAIL(err, ERR_IO, "cannot apply Landlock: %s", strerror(errno));
    return OK;
}

static int filter_fill(scmp_filter_ctx filter) {
    enum { FCHMODAT2 = 452 }; /* on every architecture; newer than Debian 12's libseccomp */
    const uint32_t refuse = SCMP_ACT_ERRNO(EPERM);
    int fault = 0;
    for (size_t i = 0; !fault && i < COUNT_OF(refused_calls); i++)
        fault = seccomp_rule_add(filter, refuse, seccomp_syscall_resolve_name(refused_calls[i]), 0);
    fault |= seccomp_rule_add(filter, refuse, FCHMODAT2, 0);
    fault |=
        seccomp_rule_add(filter, refuse, SCMP_SYS(tgkill), 1, SCMP_A0(SCMP_CMP_NE, (scmp_datum_t)getpid()));
    fault |= seccomp_rule_add(filter, refuse, SCMP_SYS(prlimit64), 1, SCMP_A2(SCMP_CMP_NE, 0));
    /* A filter cannot read clone3's flags. Told that it is missing, glibc falls back on clone. */
    fault |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    if (!SANITIZED)
        fault |= seccomp_rule_add(filter, refuse, SCMP_SYS(clone), 1,
                                  SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0));
    return fault;
}

static Status calls_restrict(Error *err) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    bool loaded = filter && filter_fill(filter) == 0 && seccomp_load(filter) == 0;
    seccomp_release(filter);
    return loaded ? OK : FAIL(err, ERR_IO, "cannot apply seccomp");
}

Status sandbox_enter(const char *writable, Error *err) {
    Sandbox offered = sandbox_probe();
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return FAIL(err, ERR_IO, "cannot give up privileges: %s", strerror(errno));
    if (offered.landlock)
        TRY(files_restrict(writable, err));
    return offered.seccomp ? calls_restrict(err) : OK;
}
