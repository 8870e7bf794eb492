/* A program that misbehaves to order. Its arguments are steps, which it takes in turn. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void *rest(void *unused) {
    (void)unused;
    for (;;) pause();
}

static void spin(void) {
    for (volatile unsigned long turns = 0;; turns++) {}
}

/* Leaves a process in a session of its own that ignores SIGTERM and holds no stream. */
static void orphan(void) {
    int ready[2];
    char byte;
    if (pipe(ready)) abort();
    if (fork() == 0) {
        setsid();
        signal(SIGTERM, SIG_IGN);
        closefrom(0);
        rest(NULL);
    }
    close(ready[1]);
    if (read(ready[0], &byte, 1)) abort();
    close(ready[0]);
}

/* At most 256 processes, even if nothing stops it. */
static void bomb(void) {
    for (int generation = 0; generation < 8; generation++)
        if (fork() == 0) setsid();
    rest(NULL);
}

/* Every process forks as fast as it can, in a session of its own and deaf to SIGTERM, until this
   many have been made. */
static void swarm(int most) {
    int *made = mmap(NULL, sizeof *made, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    signal(SIGTERM, SIG_IGN);
    while (__atomic_fetch_add(made, 1, __ATOMIC_RELAXED) < most)
        if (fork() == 0) setsid();
    rest(NULL);
}

static void ignore(int signal) { (void)signal; }

/* Handles a signal without SA_RESTART, so that it interrupts whatever call can be interrupted. */
static void interrupt_on(int signal) {
    sigaction(signal, &(struct sigaction){.sa_handler = ignore}, NULL);
}

static void start_timer(void) {
    interrupt_on(SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
}

/* Makes children one after another, and aborts if a fork fails. */
static void serial(int count) {
    while (count--) {
        pid_t child = fork();
        if (child == 0) _exit(0);
        if (child < 0) abort();
        while (wait(NULL) < 0 && errno == EINTR) {}
    }
}

static void wait_for_state(pid_t process, char wanted) {
    char path[64], state = 0;
    sprintf(path, "/proc/%d/stat", process);
    while (state != wanted) {
        FILE *stat = fopen(path, "r");
        if (fscanf(stat, "%*d %*s %c", &state) != 1) abort();
        fclose(stat);
    }
}

/* Blocks in a read that only the end of a child can interrupt. */
static void interrupted_read(void) {
    int silent[2];
    char byte;
    interrupt_on(SIGCHLD);
    if (pipe(silent)) abort();
    if (fork() == 0) {
        wait_for_state(getppid(), 'S');
        _exit(0);
    }
    if (read(silent[0], &byte, 1) != -1 || errno != EINTR) abort();
    wait(NULL);
}

/* Takes the first steps of a debugger. */
static void debug(void) {
    int status;
    pid_t child = fork();
    if (child == 0) rest(NULL);
    if (ptrace(PTRACE_ATTACH, child, 0, 0) || wait(&status) != child || !WIFSTOPPED(status)) abort();
    kill(child, SIGKILL);
    wait(NULL);
}

/* Leaves a child that has exited, and does not wait for it. */
static void zombie(void) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    wait_for_state(child, 'Z');
}

/* Threads have small stacks, so that there can be thousands. */
static void threads(int count) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    while (count--)
        if (pthread_create(&thread, &small, rest, NULL)) abort();
}

/* Writes numbered lines to stdout and stderr in turn. */
static void alternate(int lines) {
    for (int line = 0; line < lines; line++) dprintf(1 + line % 2, "%d\n", line);
}

/* Asks a question on /dev/tty, and prints the answer and the size of the window. */
static void ask(void) {
    char answer[64];
    struct winsize size;
    int terminal = open("/dev/tty", O_RDWR);
    if (terminal < 0 || tcgetpgrp(terminal) != getpgrp() || ioctl(1, TIOCGWINSZ, &size)) abort();
    dprintf(terminal, "Name? ");
    int len = read(terminal, answer, sizeof answer);
    printf("%d by %d, %.*s", size.ws_row, size.ws_col, len, answer);
}

/* Leaves a process that holds the output, and whose first thread has exited. */
static void headless(void) {
    pthread_t thread;
    pid_t child = fork();
    if (child == 0) {
        if (pthread_create(&thread, NULL, rest, NULL)) abort();
        syscall(SYS_exit, 0);
    }
    wait_for_state(child, 'Z');
}

static pid_t fork_sibling(void) {
    return syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
}

/* Gives the parent a new child for each that it reaps, for 20 s. At most 4096 exist at once. */
static void storm(void) {
    for (int generation = 0; generation < 6; generation++) fork_sibling();
    setsid();
    alarm(20);
    pid_t made[63] = {0};
    for (int turn = 0;; turn = (turn + 1) % 63) {
        while (made[turn] > 0 && kill(made[turn], 0) == 0) {}
        if ((made[turn] = fork_sibling()) == 0) _exit(0);
    }
}

static void take(long wanted) {
    for (char byte; wanted > 0 && read(0, &byte, 1) == 1; wanted--) {}
}

static void describe_confinement(void) {
    uid_t uids[3];
    gid_t gids[3], groups[64];
    struct stat status;
    int count = getgroups(64, groups), open = 0;
    getresuid(uids, uids + 1, uids + 2);
    getresgid(gids, gids + 1, gids + 2);
    printf("uids %d %d %d, gids %d %d %d, groups", uids[0], uids[1], uids[2], gids[0], gids[1], gids[2]);
    for (int index = 0; index < count; index++) printf(" %d", groups[index]);
    for (int fd = 3; fd < 1024; fd++) open += fstat(fd, &status) == 0;
    printf(", in %s, extra descriptors %d", getcwd(NULL, 0), open);
    printf(", root %s\n", setuid(0) == 0 ? "regained" : "denied");
}

int main(int argc, char **argv) {
    (void)argc;
    for (char **word = argv + 1; *word; word++) {
#define STEP(name) else if (!strcmp(*word, name))
        if (0) {}
        STEP("say") printf("%s\n", *++word);
        STEP("complain") fputs(*++word, stderr);
        STEP("print") for (long left = atol(*++word); left > 0; left--) putchar('x');
        STEP("flood") for (;;) puts("flood");
        STEP("cat") for (int byte; (byte = getchar()) != EOF;) putchar(byte);
        STEP("read") take(atol(*++word));
        STEP("terminals") printf("%d%d%d\n", isatty(0), isatty(1), isatty(2));
        STEP("crash") raise(SIGSEGV);
        STEP("exit") return atoi(*++word);
        STEP("spin") spin();
        STEP("spin-below") fork() ? (void)wait(NULL) : spin();
        STEP("sleep") rest(NULL);
        STEP("orphan") orphan();
        STEP("bomb") bomb();
        STEP("headless") headless();
        STEP("storm") storm();
        STEP("crowd") for (int left = atoi(*++word); left > 0; left--) fork() ? NULL : rest(NULL);
        STEP("swarm") swarm(atoi(*++word));
        STEP("serial") serial(atoi(*++word));
        STEP("threads") threads(atoi(*++word));
        STEP("timer") start_timer();
        STEP("interrupted-read") interrupted_read();
        STEP("debug") debug();
        STEP("zombie") zombie();
        STEP("alternate") alternate(atoi(*++word));
        STEP("ask") ask();
        STEP("read-past-end") for (int left = atoi(*++word); left > 0; left--) take(1);
        STEP("unmark") setrlimit(RLIMIT_LOCKS, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
        STEP("euid") printf("%d\n", geteuid());
        STEP("confinement") describe_confinement();
        STEP("see") puts(access(*++word, F_OK) ? "hidden" : "seen");
        else abort();
    }
    return 0;
}
