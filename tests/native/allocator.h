/* Puts the including program in front of glibc's allocator, for every library in the process. */
#ifndef ALLOCATOR_H_
#define ALLOCATOR_H_

#include <errno.h>
#include <stddef.h>

/* The program defines these two. The first may refuse; the second gets +1 or -1. */
static int may_allocate(void);
static void count_block(int change);

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);

static void* counted(void* block) {
  if (block) count_block(1);
  if (!block) errno = ENOMEM;
  return block;
}

void* malloc(size_t size) { return counted(may_allocate() ? __libc_malloc(size) : NULL); }
void* calloc(size_t count, size_t size) {
  return counted(may_allocate() ? __libc_calloc(count, size) : NULL);
}
void* realloc(void* block, size_t size) {
  if (!block) return malloc(size);
  return may_allocate() ? __libc_realloc(block, size) : NULL;
}
void* aligned_alloc(size_t unit, size_t size) {
  return counted(may_allocate() ? __libc_memalign(unit, size) : NULL);
}
void* memalign(size_t unit, size_t size) { return aligned_alloc(unit, size); }
int posix_memalign(void** block, size_t unit, size_t size) {
  return (*block = aligned_alloc(unit, size)) ? 0 : ENOMEM;
}
void free(void* block) {
  if (block) count_block(-1);
  __libc_free(block);
}

#endif
