/* A program that misbehaves to order. Its arguments are steps, which it takes in turn. */
#define _GNU_SOURCE
#include <grp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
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
