/* Preloaded into a FUSE server, which sends each reply with one writev: holds that back for 1 ms. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t writev(int descriptor, const struct iovec *parts, int count) {
    usleep(1000);
    return syscall(SYS_writev, descriptor, parts, count);
}
