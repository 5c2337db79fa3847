! Calls every procedure of the module. With an argument it makes a mistake without `stat`.
program checks
  use stencilc
  implicit none
  type(stencilc_setup) :: setup
  type(stencilc_sim) :: sim
  real(8), target :: wide(0:7, -1:3)
  real(8) :: u(3, 2), pair(2), number
  real, target :: single(3, 2)
  integer :: k(3, 2, 2), stat
  integer, allocatable :: first(:), last(:)
  character(20) :: padded = "u"

  setup = stencilc_setup_from_source("text.stn", "run { u = 1 }")
  call stencilc_start(setup, sim, stat)
  call expect(stat == 1 .and. index(stencilc_last_error(), "text.stn:1:7") > 0)

  setup = stencilc_setup_from_path("checks.stn")
  call stencilc_define(setup, "n", 3)
  call stencilc_define(setup, "gain", 2d0)
  call stencilc_define(setup, "loud", .true.)
  call stencilc_device(setup, "cpu")
  call stencilc_threads(setup, 1)
  call stencilc_tune(setup, .false.)
  call stencilc_alone(setup)
  call stencilc_export(setup, "extremes")
  call stencilc_start(setup, sim)
  if (command_argument_count() > 0) call sim%call("nothing")

  call sim%call("fill", padded, 0.5, .true.)
  call sim%call("extremes", results=pair)
  call expect(all(pair == [-41.5d0, 0.5d0]))
  call sim%read("u", u)
  call expect(u(3, 1) == -39.5d0 .and. u(1, 2) == -1.5d0)
  call sim%ranges("k", first, last)
  call expect(all(first == 1) .and. all(last == [3, 2, 2]))
  k = 2
  call sim%write("k", k + 1)
  call sim%call("total", result=number)
  call sim%gather("k", k)
  call expect(number == 36 .and. all(k == 3))

  wide = -1
  call sim%bind("u", wide(5:1:-2, 0:1))
  call sim%call("fill", "u", 100, .false.)
  call expect(wide(5, 0) == 100 .and. wide(1, 1) == 142 .and. count(wide /= -1) == 6)
  call sim%unbind("u")
  call sim%bind("u", single, stat)
  call expect(stat == 1 .and. index(stencilc_last_error(), "holds f64, not f32") > 0)
  call sim%bind("u", wide, stat)
  call expect(stat == 1 .and. index(stencilc_last_error(), "[8, 5]") > 0)

  call sim%set("t", 4)
  call sim%get("t", number)
  call expect(number == 4)
  call sim%set("label", "program")
  print "(a)", "before"
  call sim%run()
  call sim%free()
  call sim%run(stat)
  call expect(stat == 1)
  print "(a)", "ok"

contains

  subroutine expect(condition)
    logical, intent(in) :: condition
    if (.not. condition) error stop "a check has failed"
  end subroutine
end program
