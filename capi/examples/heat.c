// Runs heat.stn on an array of this program's own.

#include <stdio.h>
#include <stdlib.h>

#include <stencilc.h>

static void check(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", stencilc_last_error());
  exit(1);
}

int main(void) {
  static double u[256][256];
  u[128][128] = 1000;

  stencilc_setup *setup = stencilc_setup_from_path("heat.stn");
  stencilc_define(setup, "n", "256");
  stencilc_sim *sim;
  check(stencilc_start(setup, &sim));
  check(stencilc_bind(sim, "u", u, (int64_t[]){256, 1}));

  stencilc_value arguments[] = {stencilc_i64(500), stencilc_f64(0.2)}, result;
  check(stencilc_call(sim, "advance", arguments, 2, &result, 1));
  printf("peak %.17g, beside it %.17g\n", result.f64, u[128][129]);
  stencilc_free(sim);
}
