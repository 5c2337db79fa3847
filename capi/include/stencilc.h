// The C interface of stencilc. cbindgen writes this file from capi/src.
//
// A function that gives an int gives 0 on success, and else 1; stencilc_last_error then says why.
// Strings are UTF-8. One thread at a time may use a setup or a simulation.

#ifndef STENCILC_H
#define STENCILC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The types of elements.
#define STENCILC_F64 1

#define STENCILC_F32 2

#define STENCILC_F16 3

#define STENCILC_BF16 4

#define STENCILC_I64 5

#define STENCILC_I32 6

#define STENCILC_U8 7

// Eight of a grid, and the components.
#define STENCILC_MAX_AXES 9

// The kinds of a value.
#define STENCILC_INTEGER 1

#define STENCILC_REAL 2

#define STENCILC_TRUTH 3

#define STENCILC_FIELD 4

#define STENCILC_TEXT 5

// A program and its settings. Nothing is read before the start.
typedef struct stencilc_setup stencilc_setup;

// One rank's fields on its device, and the code that works on them.
typedef struct stencilc_sim stencilc_sim;

// A field or a buffer. The axes are the grid's, in its order, and then the components.
typedef struct stencilc_block {
  int32_t element;
  int32_t axes;
  // Of the whole array.
  int64_t extents[STENCILC_MAX_AXES];
  // This rank has the cells from lo up to hi, which is left out.
  int64_t lo[STENCILC_MAX_AXES];
  int64_t hi[STENCILC_MAX_AXES];
} stencilc_block;

// An array in memory.
typedef struct stencilc_array {
  void *data;
  int32_t element;
  int32_t axes;
  int64_t shape[STENCILC_MAX_AXES];
  // In elements.
  int64_t strides[STENCILC_MAX_AXES];
  bool is_on_gpu;
} stencilc_array;

// An argument, a result or a variable's value. A result has its number in both i64 and f64.
typedef struct stencilc_value {
  int32_t kind;
  // An integer, or a truth value as 0 or 1.
  int64_t i64;
  double f64;
  // A field's name, or a string. A result's lasts until the next result.
  const char *text;
} stencilc_value;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Tells the type and shape of a field or a buffer, and which part of it this rank has.
int stencilc_ranges(struct stencilc_sim *sim, const char *name, struct stencilc_block *block);

// Shows this rank's block where it lies, until the next call. Writes through it count.
int stencilc_view(struct stencilc_sim *sim, const char *name, struct stencilc_array *view);

// Copies this rank's block into an array of its type and shape in the host's memory. Here and below,
// strides are in elements, and NULL means a row-major array.
int stencilc_read(struct stencilc_sim *sim,
                  const char *name,
                  void *data,
                  const int64_t *strides);

// Replaces this rank's block by such an array.
int stencilc_write(struct stencilc_sim *sim,
                   const char *name,
                   const void *data,
                   const int64_t *strides);

// Collective. Copies a whole field to every rank.
int stencilc_gather(struct stencilc_sim *sim, const char *name, void *data, const int64_t *strides);

// Puts this rank's block of a field in such an array. Each call sees what it holds, and leaves its
// result there. It must last until the field is bound anew or unbound, or the simulation is freed.
int stencilc_bind(struct stencilc_sim *sim, const char *name, void *data, const int64_t *strides);

// Like stencilc_bind, but it checks the array's type and shape, and takes one on the GPU too.
int stencilc_bind_array(struct stencilc_sim *sim,
                        const char *name,
                        const struct stencilc_array *array);

// Likewise for stencilc_read.
int stencilc_read_array(struct stencilc_sim *sim,
                        const char *name,
                        const struct stencilc_array *array);

// Likewise for stencilc_write.
int stencilc_write_array(struct stencilc_sim *sim,
                         const char *name,
                         const struct stencilc_array *array);

// Like stencilc_gather, but it checks the array's type and shape.
int stencilc_gather_array(struct stencilc_sim *sim,
                          const char *name,
                          const struct stencilc_array *array);

// Gives a field its own memory again, with the values of the array that was bound.
int stencilc_unbind(struct stencilc_sim *sim, const char *name);

// Why this thread's last failing function failed. It lasts until the next one does.
const char *stencilc_last_error(void);

struct stencilc_value stencilc_i64(int64_t value);

struct stencilc_value stencilc_f64(double value);

struct stencilc_value stencilc_bool(bool value);

// A field or a buffer, passed by name. A level's field is "u[2]". The name is not copied.
struct stencilc_value stencilc_field(const char *name);

// A string, for a variable. It is not copied.
struct stencilc_value stencilc_text(const char *text);

// Collective. Runs the run block, if there is one.
int stencilc_run(struct stencilc_sim *sim);

// Collective. Calls a stencil, an exchange or a proc. A list is returned item by item. With a
// result_count of 0 any result is dropped; another count that is wrong fails after the call has run.
int stencilc_call(struct stencilc_sim *sim,
                  const char *name,
                  const struct stencilc_value *arguments,
                  size_t argument_count,
                  struct stencilc_value *results,
                  size_t result_count);

// Reads one of the vars among the program's declarations.
int stencilc_get(struct stencilc_sim *sim, const char *name, struct stencilc_value *value);

// Sets one. All ranks set the same value.
int stencilc_set(struct stencilc_sim *sim, const char *name, struct stencilc_value value);

// From a .stn file, or a program that `stencilc build` wrote. It is never NULL.
struct stencilc_setup *stencilc_setup_from_path(const char *path);

// From a program's text. Diagnostics show the name, and imports are files relative to it.
struct stencilc_setup *stencilc_setup_from_source(const char *name, const char *source);

// For a setup that is not started. NULL is ignored.
void stencilc_setup_free(struct stencilc_setup *setup);

// Gives a param another value, as -D does.
int stencilc_define(struct stencilc_setup *setup, const char *name, const char *value);

// Compiles a call at the start, and not when it is first made: "step", or "advance(i64, f64)".
int stencilc_export(struct stencilc_setup *setup, const char *signature);

// "cpu", "cuda", or by default "auto": GPUs if every rank has one.
int stencilc_device(struct stencilc_setup *setup, const char *device);

// The CPU threads of each rank. By default the ranks on a node share its cores.
int stencilc_threads(struct stencilc_setup *setup, int threads);

// Whether to round each operation as it is written. Off by default.
int stencilc_strict_fp(struct stencilc_setup *setup, bool strict);

// Whether to time the schedules, and to remember the best. On by default.
int stencilc_tune(struct stencilc_setup *setup, bool tune);

// Runs on a communicator's ranks, given by its Fortran handle: MPI_Comm_c2f(comm). The default is
// MPI_COMM_WORLD under a launcher, and else one rank. Start MPI with MPI_THREAD_FUNNELED or more.
int stencilc_communicator(struct stencilc_setup *setup, int handle);

// Runs on this process alone and without MPI, even under a launcher.
int stencilc_alone(struct stencilc_setup *setup);

// Collective. Takes the setup, also if it fails; *sim is then NULL. All fields are 0, and nothing has run.
int stencilc_start(struct stencilc_setup *setup,
                   struct stencilc_sim **sim);

// Collective, and due before MPI ends. NULL is ignored.
void stencilc_free(struct stencilc_sim *sim);

// This rank's device in words, which last as long as the simulation.
const char *stencilc_device_name(const struct stencilc_sim *sim);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* STENCILC_H */
