/* Pinned memory, and the pages of it that the emulator closes to hear of a touch (guards.py). */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "channel.h"

#define LEAST_BYTES (UINT64_C(1) << 24)
#define OPEN (PROT_READ | PROT_WRITE)

enum { MOST_VIEWS = 16 };

struct pinned pinned;
static _Atomic uint64_t closings;

static char *map_view(int file, uint64_t address) {
    char *base = mmap(POINTER(address), pinned.size, OPEN, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (base == MAP_FAILED) return NULL;
    madvise(base, pinned.size, MADV_DONTDUMP);
    return base;
}

/* At the emulated address if that is free. Its pages cost nothing until they are touched. */
void map_pinned(int file) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    for (pinned.size = NPUSIM_PINNED_BYTES; !pinned.address; pinned.size /= 2) {
        if (pinned.size < LEAST_BYTES) {
            pinned.size = 0;
            return;
        }
        if (pinned.size > limit.rlim_cur / 8) continue; /* the rest is the program's */
        if ((pinned.address = WORD(map_view(file, NPUSIM_PINNED_ADDRESS)))) break;
    }
    for (pinned.views = 1; pinned.views < MOST_VIEWS; pinned.views++) {
        uint64_t next = pinned.address + pinned.views * pinned.size;
        char *view = limit.rlim_cur == RLIM_INFINITY ? map_view(file, next) : NULL;
        if (WORD(view) == next) continue;
        if (view) munmap(view, pinned.size);
        return;
    }
}

static bool is_pinned(const void *address) {
    return WORD(address) - pinned.address < pinned.views * pinned.size;
}

/* Not under another's signal handler, which would take a touch for a crash. */
bool close_pages(void *address, size_t size) {
    if (!catches(SIGSEGV)) return false;
    closings++;
    return !mprotect(address, size, PROT_NONE);
}

bool open_pages(void *address, size_t size) { return !mprotect(address, size, OPEN); }

static bool is_store(const ucontext_t *context) {
#ifdef __x86_64__
    return context->uc_mcontext.gregs[REG_ERR] & 2;
#else
    return (void)context, false;
#endif
}

/* Tells of a fault on a closed page, and opens it. False for a fault that is a crash. */
bool pass_guard(void *address, const void *context) {
    static THREAD_LOCAL struct { void *address; uint64_t closings; } last;
    if (!is_pinned(address) || (last.address == address && last.closings == closings)) return false;
    last.address = address;
    last.closings = closings;
    int error = errno;
    if (takes_turns()) ask(MESSAGE(OP_TOUCH, WORDS(WORD(address), is_store(context))), NULL);
    uint64_t page = (uint64_t)getpagesize();
    bool is_open = open_pages(POINTER(WORD(address) / page * page), page);
    errno = error;
    return is_open;
}

/* A system call would fail on a closed page, with no signal. So what saves data looks first. */
static void touch(const void *data, size_t size) {
    if (!closings || !size || !is_pinned(data)) return;
    uint64_t page = (uint64_t)getpagesize();
    for (uint64_t at = WORD(data); at - WORD(data) < size; at = (at / page + 1) * page) {
        if (at - WORD(data) >= pinned.size || !is_pinned(POINTER(at))) return;
        (void)*(const volatile char *)POINTER(at);
    }
}

EXPORTED ssize_t write(int file, const void *data, size_t size) {
    touch(data, size);
    return REAL(write)(file, data, size);
}

EXPORTED ssize_t writev(int file, const struct iovec *parts, int count) {
    for (int i = 0; closings && parts && i < count; i++) touch(parts[i].iov_base, parts[i].iov_len);
    return REAL(writev)(file, parts, count);
}

EXPORTED size_t fwrite(const void *data, size_t size, size_t count, FILE *file) {
    touch(data, size * count);
    return REAL(fwrite)(data, size, count, file);
}
