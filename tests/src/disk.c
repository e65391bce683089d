// Preloaded into a daemon, this keeps a record of what its store's files would hold after a power cut, and makes the
// disk misbehave on request. disk.rs is its other half. All of its state is in the folder $FAULTY_DISK:
//
//   NAME            the file as of its latest sync
//   NAME.unsynced   the ranges that have been written since, as pairs of 64-bit numbers
//   NAME.fail       the next sync fails. As on Linux, those ranges are then never written, and each descriptor is told once
//   slow, full      while these exist, each sync takes a while, or no file can grow
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define MOST_DESCRIPTORS 4096
#define SLOW_MICROSECONDS 400000

struct range {
    int64_t start, length;
};

struct tracked {
    const char *name;
    pthread_mutex_t lock;
    unsigned failures;
    unsigned failures_told[MOST_DESCRIPTORS];
};

static struct tracked files[] = {
    {.name = "raincheck.db", .lock = PTHREAD_MUTEX_INITIALIZER},
    {.name = "raincheck.db-wal", .lock = PTHREAD_MUTEX_INITIALIZER},
};

struct path {
    char text[512];
};

static struct path in_folder(const char *name, const char *suffix) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s%s", getenv("FAULTY_DISK"), name, suffix);
    return path;
}

static int is_set(const char *flag) { return access(in_folder(flag, "").text, F_OK) == 0; }

static int open_record(const struct tracked *file, const char *suffix, int flags) {
    int descriptor = open(in_folder(file->name, suffix).text, O_CREAT | O_CLOEXEC | flags, 0600);
    if (descriptor < 0) abort();
    return descriptor;
}

// NULL for any file but the store and its log, which are in the folder above ours.
static struct tracked *tracked(int descriptor) {
    struct stat open_file, named;
    if (descriptor >= MOST_DESCRIPTORS || fstat(descriptor, &open_file) != 0) return NULL;
    for (size_t nth = 0; nth < sizeof files / sizeof *files; nth++) {
        int exists = stat(in_folder("../", files[nth].name).text, &named) == 0;
        if (exists && named.st_ino == open_file.st_ino && named.st_dev == open_file.st_dev) return &files[nth];
    }
    return NULL;
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t start) {
    struct tracked *file = tracked(descriptor);
    if (!file) return REAL(pwrite64)(descriptor, bytes, length, start);
    struct range range = {start, (int64_t)length};
    if (is_set("full") && start + range.length > lseek(descriptor, 0, SEEK_END)) {
        errno = ENOSPC;
        return -1;
    }
    pthread_mutex_lock(&file->lock);
    int unsynced = open_record(file, ".unsynced", O_WRONLY | O_APPEND);
    if (write(unsynced, &range, sizeof range) != sizeof range) abort();
    close(unsynced);
    ssize_t written = REAL(pwrite64)(descriptor, bytes, length, start);
    pthread_mutex_unlock(&file->lock);
    return written;
}

static void write_back(const struct tracked *file, int descriptor) {
    int unsynced = open_record(file, ".unsynced", O_RDONLY), synced = open_record(file, "", O_WRONLY);
    struct range range;
    while (read(unsynced, &range, sizeof range) == sizeof range) {
        off64_t from = range.start, to = range.start;
        if (copy_file_range(descriptor, &from, synced, &to, (size_t)range.length, 0) < 0) abort();
    }
    if (ftruncate(synced, lseek(descriptor, 0, SEEK_END)) != 0) abort();
    close(unsynced);
    close(synced);
}

int fsync(int descriptor) {
    struct tracked *file = tracked(descriptor);
    if (!file) return REAL(fsync)(descriptor);
    if (is_set("slow")) usleep(SLOW_MICROSECONDS);
    pthread_mutex_lock(&file->lock);
    if (unlink(in_folder(file->name, ".fail").text) == 0) {
        file->failures++;
    } else {
        write_back(file, descriptor);
    }
    close(open_record(file, ".unsynced", O_WRONLY | O_TRUNC));
    int has_failed = file->failures_told[descriptor] != file->failures;
    file->failures_told[descriptor] = file->failures;
    pthread_mutex_unlock(&file->lock);
    errno = EIO;
    return has_failed ? -1 : 0;
}

int fstatvfs(int descriptor, struct statvfs *disk) {
    int result = REAL(fstatvfs)(descriptor, disk);
    if (result == 0 && is_set("full")) disk->f_bavail = 0;
    return result;
}

ssize_t pwrite(int descriptor, const void *bytes, size_t length, off_t start) {
    return pwrite64(descriptor, bytes, length, start);
}

int fdatasync(int descriptor) { return fsync(descriptor); }
