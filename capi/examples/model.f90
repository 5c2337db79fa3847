! A model with its own halos and communicator, whose diffusion loop a stencil replaces.
! It runs with the loop and with the stencil, and counts the cells that differ.
program model
  use mpi
  use stencilc
  implicit none
  integer, parameter :: nx = 40, ny = 12
  real(8), parameter :: rate = 0.2d0
  real(8), target :: T(0:nx + 1, 0:ny + 1)
  real(8) :: expected(0:nx + 1, 0:ny + 1)
  type(stencilc_setup) :: setup
  type(stencilc_sim) :: sim
  integer :: comm, rank, ranks, provided, differing, ierr

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, comm, ierr)
  call MPI_Comm_rank(comm, rank, ierr)
  call MPI_Comm_size(comm, ranks, ierr)

  call simulate(ported=.false.)
  expected = T

  setup = stencilc_setup_from_path("model.stn")
  call stencilc_define(setup, "nx", nx)
  call stencilc_define(setup, "ny", ny*ranks)
  call stencilc_strict_fp(setup, .true.)
  call stencilc_communicator(setup, comm)
  call stencilc_start(setup, sim)
  call stencilc_bind(sim, "T", T(1:nx, 1:ny))
  call simulate(ported=.true.)
  call stencilc_free(sim)

  call MPI_Allreduce(count(T /= expected), differing, 1, MPI_INTEGER, MPI_SUM, comm, ierr)
  if (rank == 0) print "(i0, a, es23.16)", differing, " cells differ; T(5, 1) =", T(5, 1)
  call MPI_Finalize(ierr)

contains

  subroutine simulate(ported)
    logical, intent(in) :: ported
    integer :: i, j, step
    T = 0
    do concurrent(i=1:nx, j=1:ny)
      T(i, j) = mod(7*i + 13*(j + ny*rank), 17)
    end do
    do step = 1, 20
      if (ported) then
        call stencilc_call(sim, "diffuse", rate)
      else
        call exchange()
        T(1:nx, 1:ny) = T(1:nx, 1:ny) + rate*((((T(0:nx - 1, 1:ny) + T(2:nx + 1, 1:ny)) &
                        + T(1:nx, 0:ny - 1)) + T(1:nx, 2:ny + 1)) - 4*T(1:nx, 1:ny))
      end if
      ! The advection stays in Fortran.
      call exchange()
      T(1:nx, 1:ny) = 0.75d0*T(1:nx, 1:ny) + 0.25d0*T(1:nx, 0:ny - 1)
    end do
  end subroutine

  subroutine exchange()
    integer :: below, above
    below = modulo(rank - 1, ranks)
    above = modulo(rank + 1, ranks)
    call MPI_Sendrecv(T(:, ny), nx + 2, MPI_DOUBLE_PRECISION, above, 0, T(:, 0), nx + 2, &
                      MPI_DOUBLE_PRECISION, below, 0, comm, MPI_STATUS_IGNORE, ierr)
    call MPI_Sendrecv(T(:, 1), nx + 2, MPI_DOUBLE_PRECISION, below, 1, T(:, ny + 1), nx + 2, &
                      MPI_DOUBLE_PRECISION, above, 1, comm, MPI_STATUS_IGNORE, ierr)
  end subroutine
end program
