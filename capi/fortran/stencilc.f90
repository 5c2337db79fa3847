! The Fortran interface of stencilc, on top of stencilc.h. Compile it with the program that uses it.
!
! A subroutine that fails stops the program with the message, unless it is given `stat`: that is then
! 1, and stencilc_last_error() says why. An array's first index is the field's first axis.
module stencilc
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit, output_unit
  implicit none
  private
  public :: stencilc_setup, stencilc_sim, stencilc_last_error
  public :: stencilc_setup_from_path, stencilc_setup_from_source, stencilc_define, stencilc_export
  public :: stencilc_device, stencilc_threads, stencilc_strict_fp, stencilc_tune
  public :: stencilc_communicator, stencilc_alone, stencilc_start, stencilc_free
  public :: stencilc_run, stencilc_call, stencilc_get, stencilc_set, stencilc_ranges
  public :: stencilc_bind, stencilc_unbind, stencilc_read, stencilc_write, stencilc_gather

  ! As in stencilc.h.
  integer, parameter :: max_axes = 9
  integer, parameter :: an_integer = 1, a_real = 2, a_truth = 3, a_field = 4, a_text = 5
  integer, parameter :: f64 = 1, f32 = 2, i64 = 5, i32 = 6, u8 = 7

  !> A program and its settings. A mistake in them is reported by stencilc_start.
  type :: stencilc_setup
    type(c_ptr), private :: handle = c_null_ptr
  end type

  !> One rank's fields on its device, and the code that works on them.
  type :: stencilc_sim
    type(c_ptr), private :: handle = c_null_ptr
  contains
    procedure :: run => stencilc_run, call => stencilc_call, get => stencilc_get, set => stencilc_set
    procedure, private :: bind_f64, bind_f32, bind_i64, bind_i32, bind_u8
    generic :: bind => bind_f64, bind_f32, bind_i64, bind_i32, bind_u8
    procedure :: unbind => stencilc_unbind, ranges => stencilc_ranges
    procedure :: read => stencilc_read, write => stencilc_write, gather => stencilc_gather
    procedure :: free => stencilc_free
  end type

  !> Puts this rank's block of a field in an array, or a section such as T(1:nx, 1:ny). Each call sees
  !> what it holds, and leaves its result there. It needs the TARGET or POINTER attribute, or else the
  !> compiler could take it to be unchanged by a call.
  interface stencilc_bind
    module procedure bind_f64, bind_f32, bind_i64, bind_i32, bind_u8
  end interface

  type, bind(c) :: c_value
    integer(c_int32_t) :: kind = 0
    integer(c_int64_t) :: i64 = 0
    real(c_double) :: f64 = 0
    type(c_ptr) :: text = c_null_ptr
  end type

  type, bind(c) :: c_block
    integer(c_int32_t) :: element = 0, axes = 0
    integer(c_int64_t) :: extents(max_axes) = 0, lo(max_axes) = 0, hi(max_axes) = 0
  end type

  type, bind(c) :: c_array
    type(c_ptr) :: data = c_null_ptr
    integer(c_int32_t) :: element = 0, axes = 0
    integer(c_int64_t) :: shape(max_axes) = 0, strides(max_axes) = 0
    logical(c_bool) :: is_on_gpu = .false.
  end type

  type :: kept_text
    character(kind=c_char), allocatable :: characters(:)
  end type

  ! Each is spelled out, as gfortran 12 drops VALUE from a shared abstract interface.
  interface
    integer(c_int) function c_alone(handle) bind(c, name="stencilc_alone")
      import
      type(c_ptr), value :: handle
    end function
    integer(c_int) function c_run(handle) bind(c, name="stencilc_run")
      import
      type(c_ptr), value :: handle
    end function
    integer(c_int) function c_export(handle, text) bind(c, name="stencilc_export")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: text(*)
    end function
    integer(c_int) function c_device(handle, text) bind(c, name="stencilc_device")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: text(*)
    end function
    integer(c_int) function c_unbind(handle, text) bind(c, name="stencilc_unbind")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: text(*)
    end function
    integer(c_int) function c_threads(handle, number) bind(c, name="stencilc_threads")
      import
      type(c_ptr), value :: handle
      integer(c_int), value :: number
    end function
    integer(c_int) function c_communicator(handle, number) bind(c, name="stencilc_communicator")
      import
      type(c_ptr), value :: handle
      integer(c_int), value :: number
    end function
    integer(c_int) function c_strict_fp(handle, truth) bind(c, name="stencilc_strict_fp")
      import
      type(c_ptr), value :: handle
      logical(c_bool), value :: truth
    end function
    integer(c_int) function c_tune(handle, truth) bind(c, name="stencilc_tune")
      import
      type(c_ptr), value :: handle
      logical(c_bool), value :: truth
    end function
    integer(c_int) function c_bind(handle, name, array) bind(c, name="stencilc_bind_array")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
      type(c_array), intent(in) :: array
    end function
    integer(c_int) function c_read(handle, name, array) bind(c, name="stencilc_read_array")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
      type(c_array), intent(in) :: array
    end function
    integer(c_int) function c_write(handle, name, array) bind(c, name="stencilc_write_array")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
      type(c_array), intent(in) :: array
    end function
    integer(c_int) function c_gather(handle, name, array) bind(c, name="stencilc_gather_array")
      import
      type(c_ptr), value :: handle
      character(kind=c_char), intent(in) :: name(*)
      type(c_array), intent(in) :: array
    end function
    type(c_ptr) function c_last_error() bind(c, name="stencilc_last_error")
      import
    end function
    type(c_ptr) function c_from_path(path) bind(c, name="stencilc_setup_from_path")
      import
      character(kind=c_char), intent(in) :: path(*)
    end function
    type(c_ptr) function c_from_source(name, source) bind(c, name="stencilc_setup_from_source")
      import
      character(kind=c_char), intent(in) :: name(*), source(*)
    end function
    integer(c_int) function c_define(setup, name, value) bind(c, name="stencilc_define")
      import
      type(c_ptr), value :: setup
      character(kind=c_char), intent(in) :: name(*), value(*)
    end function
    integer(c_int) function c_start(setup, sim) bind(c, name="stencilc_start")
      import
      type(c_ptr), value :: setup
      type(c_ptr), intent(out) :: sim
    end function
    subroutine c_free(sim) bind(c, name="stencilc_free")
      import
      type(c_ptr), value :: sim
    end subroutine
    integer(c_int) function c_call(sim, name, arguments, count, results, result_count) &
      bind(c, name="stencilc_call")
      import
      type(c_ptr), value :: sim
      character(kind=c_char), intent(in) :: name(*)
      type(c_value), intent(in) :: arguments(*)
      type(c_value), intent(inout) :: results(*)
      integer(c_size_t), value :: count, result_count
    end function
    integer(c_int) function c_get(sim, name, value) bind(c, name="stencilc_get")
      import
      type(c_ptr), value :: sim
      character(kind=c_char), intent(in) :: name(*)
      type(c_value), intent(inout) :: value
    end function
    integer(c_int) function c_set(sim, name, value) bind(c, name="stencilc_set")
      import
      type(c_ptr), value :: sim
      character(kind=c_char), intent(in) :: name(*)
      type(c_value), value :: value
    end function
    integer(c_int) function c_ranges(sim, name, block) bind(c, name="stencilc_ranges")
      import
      type(c_ptr), value :: sim
      character(kind=c_char), intent(in) :: name(*)
      type(c_block), intent(inout) :: block
    end function
    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  !> Why this thread's last failing subroutine failed.
  function stencilc_last_error() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: characters(:)
    call c_f_pointer(c_last_error(), characters, [strlen(c_last_error())])
    message = transfer(characters, repeat(" ", size(characters)))
  end function

  !> From a .stn file, or a program that `stencilc build` wrote.
  type(stencilc_setup) function stencilc_setup_from_path(path) result(setup)
    character(*), intent(in) :: path
    setup%handle = c_from_path(c_text(path))
  end function

  type(stencilc_setup) function stencilc_setup_from_source(name, source) result(setup)
    character(*), intent(in) :: name, source
    setup%handle = c_from_source(c_text(name), c_text(source))
  end function

  !> Gives a param another value: a number, a logical, or a text as -D takes it.
  subroutine stencilc_define(setup, name, value)
    type(stencilc_setup), intent(in) :: setup
    character(*), intent(in) :: name
    class(*), intent(in) :: value
    type(c_value) :: given
    character(32) :: spelling
    select type (value)
    type is (character(*))
      call defer(c_define(setup%handle, c_text(name), c_text(value)))
      return
    end select
    given = scalar(value)
    spelling = ""
    if (given%kind == an_integer) write (spelling, "(i0)") given%i64
    if (given%kind == a_real) write (spelling, "(es25.17e3)") given%f64
    if (given%kind == a_truth) spelling = merge("true ", "false", given%i64 == 1)
    call defer(c_define(setup%handle, c_text(name), c_text(adjustl(spelling))))
  end subroutine

  !> Compiles a call at the start, and not when it is first made: "step", or "advance(i64, f64)".
  subroutine stencilc_export(setup, signature)
    type(stencilc_setup), intent(in) :: setup
    character(*), intent(in) :: signature
    call defer(c_export(setup%handle, c_text(signature)))
  end subroutine

  !> "cpu", "cuda", or by default "auto".
  subroutine stencilc_device(setup, device)
    type(stencilc_setup), intent(in) :: setup
    character(*), intent(in) :: device
    call defer(c_device(setup%handle, c_text(device)))
  end subroutine

  subroutine stencilc_threads(setup, threads)
    type(stencilc_setup), intent(in) :: setup
    integer, intent(in) :: threads
    call defer(c_threads(setup%handle, int(threads, c_int)))
  end subroutine

  subroutine stencilc_strict_fp(setup, strict)
    type(stencilc_setup), intent(in) :: setup
    logical, intent(in) :: strict
    call defer(c_strict_fp(setup%handle, logical(strict, c_bool)))
  end subroutine

  subroutine stencilc_tune(setup, tune)
    type(stencilc_setup), intent(in) :: setup
    logical, intent(in) :: tune
    call defer(c_tune(setup%handle, logical(tune, c_bool)))
  end subroutine

  !> Runs on a communicator's ranks. With mpi_f08, pass comm%mpi_val.
  subroutine stencilc_communicator(setup, comm)
    type(stencilc_setup), intent(in) :: setup
    integer, intent(in) :: comm
    call defer(c_communicator(setup%handle, int(comm, c_int)))
  end subroutine

  !> Runs on this process alone and without MPI, even under a launcher.
  subroutine stencilc_alone(setup)
    type(stencilc_setup), intent(in) :: setup
    call defer(c_alone(setup%handle))
  end subroutine

  !> Collective. Takes the setup. All fields are 0, and nothing has run.
  subroutine stencilc_start(setup, sim, stat)
    type(stencilc_setup), intent(inout) :: setup
    type(stencilc_sim), intent(out) :: sim
    integer, intent(out), optional :: stat
    call check(c_start(setup%handle, sim%handle), stat)
    setup%handle = c_null_ptr
  end subroutine

  !> Collective, and due before MPI ends.
  subroutine stencilc_free(sim)
    class(stencilc_sim), intent(inout) :: sim
    call c_free(sim%handle)
    sim%handle = c_null_ptr
  end subroutine

  !> Collective. Runs the run block, if there is one.
  subroutine stencilc_run(sim, stat)
    class(stencilc_sim), intent(in) :: sim
    integer, intent(out), optional :: stat
    flush (output_unit)
    call check(c_run(sim%handle), stat)
  end subroutine

  !> Collective. Calls a stencil, an exchange or a proc. An argument is a number, a logical, or a
  !> field's name. `results` has as many elements as the list that the proc returns.
  subroutine stencilc_call(sim, name, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, &
                           result, results, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    class(*), intent(in), optional :: a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12
    real(c_double), intent(out), optional :: result, results(:)
    integer, intent(out), optional :: stat
    type(c_value) :: arguments(12)
    type(c_value), allocatable :: returned(:)
    type(kept_text), target :: texts(12)
    integer(c_size_t) :: count, wanted

    count = 0
    call add(a1); call add(a2); call add(a3); call add(a4); call add(a5); call add(a6)
    call add(a7); call add(a8); call add(a9); call add(a10); call add(a11); call add(a12)
    wanted = merge(1, 0, present(result))
    if (present(results)) wanted = max(wanted, size(results, kind=c_size_t))
    allocate (returned(wanted))
    flush (output_unit)
    call check(c_call(sim%handle, c_text(name), arguments, count, returned, wanted), stat)
    if (present(result)) result = returned(1)%f64
    if (present(results)) results = returned(:size(results))%f64
  contains
    subroutine add(argument)
      class(*), intent(in), optional :: argument
      if (.not. present(argument)) return
      count = count + 1
      arguments(count) = scalar_or_text(argument, a_field, texts(count))
    end subroutine
  end subroutine

  !> Reads one of the vars among the program's declarations. A logical is 0 or 1.
  subroutine stencilc_get(sim, name, value, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    real(c_double), intent(out) :: value
    integer, intent(out), optional :: stat
    type(c_value) :: held
    call check(c_get(sim%handle, c_text(name), held), stat)
    value = held%f64
  end subroutine

  !> Sets one. All ranks set the same value.
  subroutine stencilc_set(sim, name, value, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    class(*), intent(in) :: value
    integer, intent(out), optional :: stat
    type(kept_text), target :: text
    call check(c_set(sim%handle, c_text(name), scalar_or_text(value, a_text, text)), stat)
  end subroutine

  !> This rank has the cells first(axis):last(axis) of the whole array, counted from 1.
  subroutine stencilc_ranges(sim, name, first, last, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    integer, allocatable, intent(out) :: first(:), last(:)
    integer, intent(out), optional :: stat
    type(c_block) :: block
    call check(c_ranges(sim%handle, c_text(name), block), stat)
    first = int(block%lo(:block%axes)) + 1
    last = int(block%hi(:block%axes))
  end subroutine

  subroutine bind_f64(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    real(c_double), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_bind(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  subroutine bind_f32(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    real(c_float), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_bind(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  subroutine bind_i64(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    integer(c_int64_t), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_bind(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  subroutine bind_i32(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    integer(c_int32_t), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_bind(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  subroutine bind_u8(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    integer(c_int8_t), pointer, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_bind(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  !> Gives a field its own memory again, with the values of the array that was bound.
  subroutine stencilc_unbind(sim, name, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    integer, intent(out), optional :: stat
    call check(c_unbind(sim%handle, c_text(name)), stat)
  end subroutine

  !> Copies this rank's block of a field, or its buffer, into an array of that type and shape.
  subroutine stencilc_read(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    class(*), target, intent(inout) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_read(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  !> Replaces it by such an array.
  subroutine stencilc_write(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    class(*), target, intent(in) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_write(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  !> Collective. Copies a whole field to every rank.
  subroutine stencilc_gather(sim, name, array, stat)
    class(stencilc_sim), intent(in) :: sim
    character(*), intent(in) :: name
    class(*), target, intent(inout) :: array(..)
    integer, intent(out), optional :: stat
    call check(c_gather(sim%handle, c_text(name), described(array)), stat)
  end subroutine

  subroutine check(status, stat)
    integer(c_int), intent(in) :: status
    integer, intent(out), optional :: stat
    if (present(stat)) then
      stat = status
    else if (status /= 0) then
      write (error_unit, "(a)") stencilc_last_error()
      error stop 1
    end if
  end subroutine

  ! The setup remembers a mistake, and stencilc_start reports it.
  subroutine defer(status)
    integer(c_int), intent(in) :: status
    integer :: stat
    call check(status, stat)
  end subroutine

  pure function c_text(text)
    character(*), intent(in) :: text
    character(kind=c_char, len=len_trim(text) + 1) :: c_text
    c_text = trim(text)//c_null_char
  end function

  ! Any other type gives a value of no kind, which the library refuses.
  type(c_value) function scalar(value)
    class(*), intent(in) :: value
    select type (value)
    type is (integer(c_int32_t)); scalar = c_value(an_integer, i64=value)
    type is (integer(c_int64_t)); scalar = c_value(an_integer, i64=value)
    type is (real(c_float)); scalar = c_value(a_real, f64=value)
    type is (real(c_double)); scalar = c_value(a_real, f64=value)
    type is (logical); scalar = c_value(a_truth, i64=merge(1, 0, value))
    class default; scalar = c_value()
    end select
  end function

  type(c_value) function scalar_or_text(value, kind, kept)
    class(*), intent(in) :: value
    integer, intent(in) :: kind
    type(kept_text), target, intent(inout) :: kept
    scalar_or_text = scalar(value)
    select type (value)
    type is (character(*))
      kept%characters = transfer(c_text(value), [c_null_char])
      scalar_or_text = c_value(kind, text=c_loc(kept%characters))
    end select
  end function

  ! Descriptors differ among compilers, so the strides come from the addresses of neighbours.
  type(c_array) function described(array)
    class(*), target, intent(in) :: array(..)
    type(c_array) :: neighbour
    integer :: axis, steps(max_axes)
    integer(c_intptr_t) :: bytes

    described = c_array()
    if (size(array) == 0) return
    steps = 0
    described = element_at(array, steps)
    described%axes = rank(array)
    do axis = 1, min(rank(array), max_axes)
      described%shape(axis) = size(array, axis, c_int64_t)
      steps = 0
      steps(axis) = merge(1, 0, described%shape(axis) > 1)
      neighbour = element_at(array, steps)
      bytes = transfer(neighbour%data, bytes) - transfer(described%data, bytes)
      described%strides(axis) = bytes/(storage_size(array)/8)
    end do
  end function

  type(c_array) function element_at(array, steps)
    class(*), target, intent(in) :: array(..)
    integer, intent(in) :: steps(:)
    integer :: at(size(steps))
    select rank (array)
    rank (1)
      at(:1) = lbound(array) + steps(:1)
      element_at = element(array(at(1)))
    rank (2)
      at(:2) = lbound(array) + steps(:2)
      element_at = element(array(at(1), at(2)))
    rank (3)
      at(:3) = lbound(array) + steps(:3)
      element_at = element(array(at(1), at(2), at(3)))
    rank (4)
      at(:4) = lbound(array) + steps(:4)
      element_at = element(array(at(1), at(2), at(3), at(4)))
    rank (5)
      at(:5) = lbound(array) + steps(:5)
      element_at = element(array(at(1), at(2), at(3), at(4), at(5)))
    rank (6)
      at(:6) = lbound(array) + steps(:6)
      element_at = element(array(at(1), at(2), at(3), at(4), at(5), at(6)))
    rank (7)
      at(:7) = lbound(array) + steps(:7)
      element_at = element(array(at(1), at(2), at(3), at(4), at(5), at(6), at(7)))
    rank default
      element_at = c_array()
    end select
  end function

  type(c_array) function element(value)
    class(*), target, intent(in) :: value
    select type (value)
    type is (real(c_double)); element = c_array(c_loc(value), f64)
    type is (real(c_float)); element = c_array(c_loc(value), f32)
    type is (integer(c_int64_t)); element = c_array(c_loc(value), i64)
    type is (integer(c_int32_t)); element = c_array(c_loc(value), i32)
    type is (integer(c_int8_t)); element = c_array(c_loc(value), u8)
    class default; element = c_array()
    end select
  end function
end module
