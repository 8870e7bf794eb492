/* A program that misbehaves to order. Its arguments are steps, which it takes in turn. */
#define _GNU_SOURCE
#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *rest(void *unused) {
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

/* Leaves a process that holds the output, and whose first thread has exited. */
static void headless(void) {
    pthread_t thread;
    char path[64], state = 0;
    pid_t child = fork();
    if (child == 0) {
        if (pthread_create(&thread, NULL, rest, NULL)) abort();
        syscall(SYS_exit, 0);
    }
    sprintf(path, "/proc/%d/stat", child);
    while (state != 'Z') {
        FILE *stat = fopen(path, "r");
        if (fscanf(stat, "%*d %*s %c", &state) != 1) abort();
        fclose(stat);
    }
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
        STEP("serial") for (int left = atoi(*++word); left > 0; left--) fork() ? (void)wait(NULL) : _exit(0);
        STEP("threads") for (int left = atoi(*++word); left > 0; left--) {
            pthread_t thread;
            if (pthread_create(&thread, NULL, rest, NULL)) abort();
        }
        STEP("confinement") describe_confinement();
        STEP("see") puts(access(*++word, F_OK) ? "hidden" : "seen");
        else abort();
    }
    return 0;
}
