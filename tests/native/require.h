/* Assertions for the test programs. They say what failed, and exit. */
#ifndef REQUIRE_H_
#define REQUIRE_H_

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                  \
  do {                                                                      \
    if (!(condition)) {                                                     \
      fprintf(stderr, "%s, line %d: %s\n", __FILE__, __LINE__, #condition); \
      _Exit(EXIT_FAILURE);                                                  \
    }                                                                       \
  } while (0)

#endif
