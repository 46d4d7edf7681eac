/* What every stand-in is made of.
 *
 * A stand-in has the name and the functions of one CUDA library, and computes nothing. It defines
 * only the functions that TensorFlow calls. Most of them just succeed, or fill in one result.
 * Any other function is absent: TensorFlow's call of it fails, and a program that links to it cannot start.
 * build.py compiles each with MAJOR set to the version in its name.
 */
#pragma once

#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

/* Zero is success in every library. The others are the driver's and the runtime's codes. */
enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, NOT_SUPPORTED = 801 };

/* A stream, an event, a module and so on. Callers compare handles, and never look behind one. */
typedef void* handle;

static inline handle new_handle(void) {
  static atomic_uintptr_t next = 0x1000;
  return (handle)atomic_fetch_add(&next, 0x10);
}

/* Callers pass null for a result that they do not want. */
#define GIVE(result, value) ((result) ? (void)(*(result) = (value)) : (void)0)

#define TEXT(...) #__VA_ARGS__
#define JOIN(left, right) left##right
#define NUMBERED(line) JOIN(function_at_line_, line)

/* Marks a function that only EXPORT_AS refers to, so that the compiler keeps it. */
#define SHARED __attribute__((used)) static

/* Export one function under each of several names. */
#define EXPORT_AS(function, ...) \
  __asm__(".irp name," TEXT(__VA_ARGS__) "\n.globl \\name\n.set \\name," TEXT(function) "\n.endr")

/* Functions that return `result`, whatever their arguments. */
#define RETURN(result, ...)                                               \
  SHARED intptr_t NUMBERED(__LINE__)(void) { return (intptr_t)(result); } \
  EXPORT_AS(NUMBERED(__LINE__), __VA_ARGS__)

#define DO_NOTHING(...) RETURN(SUCCESS, __VA_ARGS__)

/* Functions that store `value` where their argument number `position` points, counting from 1.
 * No earlier argument may be a float or a struct: those are passed in other places. */
#define ANSWER(position, type, value, ...)                                  \
  SHARED int NUMBERED(__LINE__)(void* argument, ...) {                      \
    va_list rest;                                                           \
    va_start(rest, argument);                                               \
    for (int at = 1; at < (position); at++) argument = va_arg(rest, void*); \
    va_end(rest);                                                           \
    GIVE((type*)argument, value);                                           \
    return SUCCESS;                                                         \
  }                                                                         \
  EXPORT_AS(NUMBERED(__LINE__), __VA_ARGS__)

/* Functions whose first argument receives a new handle. */
#define MAKE_HANDLE(...) ANSWER(1, handle, new_handle(), __VA_ARGS__)

/* The names of one routine for float and double, for the two complex types, and for all four. */
#define REAL(library, routine) library##S##routine, library##D##routine
#define COMPLEX(library, routine) library##C##routine, library##Z##routine
#define EVERY_TYPE(library, routine) REAL(library, routine), COMPLEX(library, routine)
