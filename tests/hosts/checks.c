// Calls every function of stencilc.h, rightly and wrongly. It is C and C++ alike.

#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include <stencilc.h>

#define REFUSED(call, text) assert((call) == 1 && strstr(stencilc_last_error(), text))

static void mistakes_in_the_setup(void) {
  stencilc_sim *sim;
  REFUSED(stencilc_start(stencilc_setup_from_path("missing.stn"), &sim), "missing.stn");
  assert(sim == NULL);
  REFUSED(stencilc_start(stencilc_setup_from_source("text.stn", "run { u = 1 }"), &sim), "text.stn:1:7");
  REFUSED(stencilc_start(stencilc_setup_from_path(NULL), &sim), "NULL");
  REFUSED(stencilc_start(NULL, &sim), "NULL");
  stencilc_setup *setup = stencilc_setup_from_path("checks.stn");
  REFUSED(stencilc_device(setup, "tpu"), "tpu");
  REFUSED(stencilc_start(setup, &sim), "tpu");
  setup = stencilc_setup_from_path("checks.stn");
  stencilc_communicator(setup, 0);
  REFUSED(stencilc_start(setup, &sim), "MPI");
  stencilc_setup_free(stencilc_setup_from_path("checks.stn"));
  stencilc_free(NULL);
  REFUSED(stencilc_run(NULL), "NULL");
}

int main(void) {
  mistakes_in_the_setup();
  stencilc_setup *setup = stencilc_setup_from_path("checks.stn");
  assert(!stencilc_define(setup, "n", "3") && !stencilc_define(setup, "loud", "true"));
  assert(!stencilc_device(setup, "cpu") && !stencilc_threads(setup, 1) && !stencilc_alone(setup));
  assert(!stencilc_strict_fp(setup, true) && !stencilc_tune(setup, false));
  assert(!stencilc_export(setup, "extremes"));
  stencilc_sim *sim;
  assert(!stencilc_start(setup, &sim) && strstr(stencilc_device_name(sim), "1 thread"));

  stencilc_value arguments[] = {stencilc_field("u"), stencilc_f64(0.5), stencilc_bool(true)}, results[2];
  assert(!stencilc_call(sim, "fill", arguments, 3, NULL, 0));
  assert(!stencilc_call(sim, "extremes", NULL, 0, results, 2));
  assert(results[0].f64 == -20.5 && results[1].f64 == 0.5);
  REFUSED(stencilc_call(sim, "extremes", NULL, 0, results, 1), "2 values");
  REFUSED(stencilc_call(sim, "fill", arguments, 2, NULL, 0), "takes (a, offset, negated)");
  REFUSED(stencilc_call(sim, "fill", NULL, 3, NULL, 0), "NULL");
  REFUSED(stencilc_call(sim, "\xff", NULL, 0, NULL, 0), "UTF-8");
  assert(!stencilc_get(sim, "t", results) && results[0].kind == STENCILC_REAL && results[0].f64 == 2);
  REFUSED(stencilc_set(sim, "t", stencilc_bool(true)), "holds a real");

  stencilc_block block;
  assert(!stencilc_ranges(sim, "k", &block) && block.element == STENCILC_I32 && block.axes == 3);
  assert(block.lo[0] == 0 && block.hi[0] == 3 && block.extents[2] == 2);
  stencilc_array view;
  assert(!stencilc_view(sim, "u", &view) && !view.is_on_gpu);
  ((double *)view.data)[2 * view.strides[0] + view.strides[1]] = 7;
  double rows[3][2], columns[2][3];
  const int64_t by_column[] = {1, 3}, overlapping[] = {1, 1};
  assert(!stencilc_read(sim, "u", rows, NULL) && rows[2][1] == 7 && rows[1][0] == -9.5);
  assert(!stencilc_gather(sim, "u", columns, by_column) && columns[0][1] == -9.5);
  REFUSED(stencilc_read(sim, "u", rows, overlapping), "overlap");
  REFUSED(stencilc_read(sim, "v", rows, NULL), "no field or buffer `v`");
  REFUSED(stencilc_bind(sim, "u", NULL, NULL), "other than 0");
  REFUSED(stencilc_bind_array(sim, "k", &view), "holds i32, not f64");

  const int32_t one = 1;
  const int64_t repeated[] = {0, 0, 0};
  assert(!stencilc_write(sim, "k", &one, repeated));
  assert(!stencilc_call(sim, "total", NULL, 0, results, 1) && results[0].i64 == 12);
  assert(!stencilc_bind(sim, "u", columns, by_column));
  arguments[1] = stencilc_i64(100);
  assert(!stencilc_call(sim, "fill", arguments, 3, NULL, 0) && columns[1][2] == 79);
  assert(!stencilc_unbind(sim, "u") && !stencilc_read(sim, "u", rows, NULL) && rows[2][1] == 79);

  assert(!stencilc_set(sim, "label", stencilc_text("program")));
  puts("before");
  assert(!stencilc_run(sim));
  stencilc_free(sim);
  puts("ok");
}
