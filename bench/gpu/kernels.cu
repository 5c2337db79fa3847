// The workloads as one would write them in CUDA for speed, one step per launch. Threads move
// 16 bytes at a time and march along x with the planes that they reuse in registers.
//
// Fields have a border of zeroes, wide enough for whole blocks to read, so no read is guarded.
// Multiply-adds are written out: compiled without contraction, the PTX also runs on the simulator.

// z is contiguous. A pointer to a field is that of its cell (0, 0, 0).
struct Grid {
  int nx, ny, nz;
  int row, plane;  // strides in cells
  int march;       // planes for each block
};

template <typename T>
struct alignas(16) Cells {
  static constexpr int N = 16 / sizeof(T);
  T at[N];
};

#define UNROLLED _Pragma("unroll")
#define LANES(i, T) UNROLLED for (int i = 0; i < Cells<T>::N; i++)
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)

template <typename T>
__device__ Cells<T> load(const T* from) {
  return *reinterpret_cast<const Cells<T>*>(from);
}

// A thread's cells, and the planes that it marches through.
template <typename T>
struct Column {
  int y, z, planes, in_row;
  long long start;
  bool is_inside;

  __device__ Column(const Grid& g) {
    int x = blockIdx.z * g.march;
    y = blockIdx.y * blockDim.y + threadIdx.y;
    z = (blockIdx.x * blockDim.x + threadIdx.x) * Cells<T>::N;
    planes = min(g.march, g.nx - x);
    in_row = g.nz - z;
    start = (long long)x * g.plane + y * g.row + z;
    is_inside = y < g.ny && z < g.nz;
  }

  // Keeps the border zero where a row ends among the cells.
  __device__ void store(T* to, Cells<T> cells) const {
    LANES(i, T) cells.at[i] = i < in_row ? cells.at[i] : 0;
    *reinterpret_cast<Cells<T>*>(to) = cells;
  }
};

// For each cell, the sum of its two neighbours in the row.
template <typename T>
__device__ Cells<T> beside(const T* from, const Cells<T>& own) {
  constexpr int N = Cells<T>::N;
  Cells<T> sums;
  LANES(i, T) sums.at[i] = (i > 0 ? own.at[i - 1] : from[-1]) + (i < N - 1 ? own.at[i + 1] : from[N]);
  return sums;
}

// The grid is n by 1 by n.
KERNEL(128) jacobi2d(Grid g, const float* __restrict__ u, float* __restrict__ next) {
  Column<float> column(g);
  if (!column.is_inside) return;
  u += column.start, next += column.start;
  Cells<float> behind = load(u - g.plane), own = load(u), result;
#pragma unroll 4
  for (int x = 0; x < column.planes; x++, u += g.plane, next += g.plane) {
    Cells<float> ahead = load(u + g.plane), sides = beside(u, own);
    LANES(i, float) result.at[i] = 0.25f * (behind.at[i] + ahead.at[i] + sides.at[i]);
    column.store(next, result);
    behind = own, own = ahead;
  }
}

KERNEL(256) heat3d(Grid g, const double* __restrict__ u, double* __restrict__ next) {
  Column<double> column(g);
  if (!column.is_inside) return;
  u += column.start, next += column.start;
  Cells<double> behind = load(u - g.plane), own = load(u), result;
#pragma unroll 2
  for (int x = 0; x < column.planes; x++, u += g.plane, next += g.plane) {
    Cells<double> ahead = load(u + g.plane), south = load(u - g.row), north = load(u + g.row);
    Cells<double> sides = beside(u, own);
    LANES(i, double) {
      double ring = behind.at[i] + ahead.at[i] + (south.at[i] + north.at[i]) + sides.at[i];
      result.at[i] = fma(0.1, ring, 0.4 * own.at[i]);
    }
    column.store(next, result);
    behind = own, own = ahead;
  }
}

// The weights of box27 are (1, 2, 1) / 4 along each axis, so each plane is smoothed once.
__device__ Cells<double> smoothed_plane(const double* u, int row) {
  Cells<double> rows[3], result;
  UNROLLED for (int y = 0; y < 3; y++) {
    Cells<double> own = load(u + (y - 1) * row), sides = beside(u + (y - 1) * row, own);
    LANES(i, double) rows[y].at[i] = fma(2.0, own.at[i], sides.at[i]);
  }
  LANES(i, double) result.at[i] = fma(2.0, rows[1].at[i], rows[0].at[i] + rows[2].at[i]);
  return result;
}

KERNEL(256) box27(Grid g, const double* __restrict__ u, double* __restrict__ next) {
  Column<double> column(g);
  if (!column.is_inside) return;
  u += column.start, next += column.start;
  Cells<double> behind = smoothed_plane(u - g.plane, g.row), own = smoothed_plane(u, g.row), result;
#pragma unroll 2
  for (int x = 0; x < column.planes; x++, u += g.plane, next += g.plane) {
    Cells<double> ahead = smoothed_plane(u + g.plane, g.row);
    LANES(i, double) result.at[i] = fma(2.0, own.at[i], behind.at[i] + ahead.at[i]) * (1.0 / 64);
    column.store(next, result);
    behind = own, own = ahead;
  }
}

// Blocks are 16 by 16. The plane lies in shared memory, in two copies by turns so that one
// barrier is enough. The new values replace those of `prev`.
KERNEL(256) wave3d(Grid g, const float* __restrict__ u, float* __restrict__ prev,
                   const float* __restrict__ m) {
  constexpr int R = 4, SIDE = 16;
  constexpr float weight[] = {3 * -205.0 / 72, 8.0 / 5, -1.0 / 5, 8.0 / 315, -1.0 / 560};
  __shared__ Cells<float> tiles[2][SIDE + 2 * R][SIDE + 2];
  Column<float> column(g);
  u += column.start, prev += column.start, m += column.start;
  int ty = threadIdx.y, tz = threadIdx.x;
  bool has_row = ty < R || ty >= SIDE - R, has_end = tz == 0 || tz == SIDE - 1;
  int row_away = ty < R ? -R : R, end_away = tz == 0 ? -1 : 1;

  Cells<float> queue[2 * R + 1], result;
  UNROLLED for (int k = 1; k <= 2 * R; k++) queue[k] = load(u + (k - R - 1) * g.plane);
  for (int x = 0; x < column.planes; x++, u += g.plane, prev += g.plane, m += g.plane) {
    UNROLLED for (int k = 0; k < 2 * R; k++) queue[k] = queue[k + 1];
    queue[2 * R] = load(u + R * g.plane);
    Cells<float> old = load(prev), factor = load(m);
    auto& tile = tiles[x % 2];
    tile[ty + R][tz + 1] = queue[R];
    if (has_row) tile[ty + R + row_away][tz + 1] = load(u + row_away * g.row);
    if (has_end) tile[ty + R][tz + 1 + end_away] = load(u + end_away * R);
    __syncthreads();

    Cells<float> row[] = {tile[ty + R][tz], queue[R], tile[ty + R][tz + 2]};
    LANES(i, float) result.at[i] = weight[0] * queue[R].at[i];
    UNROLLED for (int k = 1; k <= R; k++) {
      Cells<float> south = tile[ty + R - k][tz + 1], north = tile[ty + R + k][tz + 1];
      LANES(i, float) {
        int low = R + i - k, high = R + i + k;
        float ring = queue[R - k].at[i] + queue[R + k].at[i] + (south.at[i] + north.at[i]) +
                     (row[low / R].at[low % R] + row[high / R].at[high % R]);
        result.at[i] = fmaf(weight[k], ring, result.at[i]);
      }
    }
    LANES(i, float) result.at[i] = fmaf(factor.at[i], result.at[i], fmaf(2, queue[R].at[i], -old.at[i]));
    if (column.is_inside) column.store(prev, result);
  }
}

__device__ double laplacian(double own, double east, double west, double north, double south) {
  return fma(4.0, own, -(east + west + north + south));
}

__device__ double flux(double lap_low, double lap_high, double u_low, double u_high) {
  double f = lap_high - lap_low;
  return f * (u_high - u_low) > 0 ? 0 : f;
}

// The Laplacian and the flux along x are carried from plane to plane. Each of `south`, `own` and
// `north` holds the planes from x - 1 on.
KERNEL(256) hdiff(Grid g, const double* __restrict__ u, double* __restrict__ next,
                  const double* __restrict__ k) {
  Column<double> column(g);
  if (!column.is_inside) return;
  u += column.start, next += column.start, k += column.start;
  auto at = [&](int x, int y) { return load(u + x * g.plane + y * g.row); };
  Cells<double> south[3] = {at(-1, -1), at(0, -1)}, north[3] = {at(-1, 1), at(0, 1)};
  Cells<double> own[4] = {at(-1, 0), at(0, 0), at(1, 0)}, far = at(-2, 0), lap, inflow, result;
  LANES(i, double) {
    double behind = laplacian(own[0].at[i], own[1].at[i], far.at[i], north[0].at[i], south[0].at[i]);
    lap.at[i] = laplacian(own[1].at[i], own[2].at[i], own[0].at[i], north[1].at[i], south[1].at[i]);
    inflow.at[i] = flux(behind, lap.at[i], own[0].at[i], own[1].at[i]);
  }
  for (int x = 0; x < column.planes; x++, u += g.plane, next += g.plane, k += g.plane) {
    own[3] = at(2, 0), south[2] = at(1, -1), north[2] = at(1, 1);
    Cells<double> far_south = at(0, -2), far_north = at(0, 2), factor = load(k);
    LANES(i, double) {
      double here = own[1].at[i], s = south[1].at[i], n = north[1].at[i];
      double ahead = laplacian(own[2].at[i], own[3].at[i], here, north[2].at[i], south[2].at[i]);
      double lap_south = laplacian(s, south[2].at[i], south[0].at[i], here, far_south.at[i]);
      double lap_north = laplacian(n, north[2].at[i], north[0].at[i], far_north.at[i], here);
      double outflow = flux(lap.at[i], ahead, here, own[2].at[i]);
      double net = outflow - inflow.at[i] + flux(lap.at[i], lap_north, here, n) -
                   flux(lap_south, lap.at[i], s, here);
      result.at[i] = fma(-factor.at[i], net, here);
      lap.at[i] = ahead, inflow.at[i] = outflow;
    }
    column.store(next, result);
    own[1] = own[2], own[2] = own[3];
    south[0] = south[1], south[1] = south[2], north[0] = north[1], north[1] = north[2];
  }
}

// The velocities of D3Q19, in the order of the cube (-1, 0, 1)^3 without its corners.
#define VELOCITIES(q, cx, cy, cz)                      \
  UNROLLED for (int cx = -1, q = 0; cx <= 1; cx++)     \
  UNROLLED for (int cy = -1; cy <= 1; cy++)            \
  UNROLLED for (int cz = -1; cz <= 1; q += !(cx && cy && cz), cz++) if (!(cx && cy && cz))

__device__ float plus_signed(float total, int sign, float term) {
  return sign > 0 ? total + term : sign < 0 ? total - term : total;
}

// A thread pulls one cell's populations, each of which is an array of its own without a border.
KERNEL(128) lbm19(Grid g, const float* __restrict__ f, float* __restrict__ next) {
  constexpr float omega = 1.6f, weight[] = {1.0 / 3, 1.0 / 18, 1.0 / 36};
  int x = blockIdx.z, y = blockIdx.y, z = blockIdx.x * blockDim.x + threadIdx.x;
  if (z >= g.nz) return;
  // Where a population comes from, by its velocity plus one.
  int xs[] = {x + 1 < g.nx ? x + 1 : 0, x, (x > 0 ? x : g.nx) - 1};
  int ys[] = {y + 1 < g.ny ? y + 1 : 0, y, (y > 0 ? y : g.ny) - 1};
  int zs[] = {z + 1 < g.nz ? z + 1 : 0, z, (z > 0 ? z : g.nz) - 1};
  long long population = (long long)g.nx * g.plane;

  float pulled[19], rho = -0.0f, vx = -0.0f, vy = -0.0f, vz = -0.0f;
  VELOCITIES(q, cx, cy, cz) {
    int cell = xs[cx + 1] * g.plane + ys[cy + 1] * g.row + zs[cz + 1];
    float p = pulled[q] = f[q * population + cell];
    rho += p, vx = plus_signed(vx, cx, p), vy = plus_signed(vy, cy, p), vz = plus_signed(vz, cz, p);
  }
  float volume = 1 / rho;
  vx *= volume, vy *= volume, vz *= volume;
  float at_rest = fmaf(-1.5f, fmaf(vx, vx, fmaf(vy, vy, vz * vz)), 1);
  next += x * g.plane + y * g.row + z;
  VELOCITIES(q, cx, cy, cz) {
    float cv = plus_signed(plus_signed(plus_signed(-0.0f, cx, vx), cy, vy), cz, vz);
    float shape = fmaf(cv, fmaf(4.5f, cv, 3), at_rest);
    float excess = fmaf(weight[cx * cx + cy * cy + cz * cz] * rho, shape, -pulled[q]);
    next[q * population] = fmaf(omega, excess, pulled[q]);
  }
}

KERNEL(256) copy(const float4* __restrict__ from, float4* __restrict__ to) {
  long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  to[i] = from[i];
}

// What follows is not timed. A block takes a plane.

// The seed is ((7x + 13y + z_factor z) % 64) / 64.
template <typename T>
__device__ void fill(Grid g, T* u, int z_factor, double base, double slope, double scale) {
  for (int x = blockIdx.x, i = threadIdx.x; i < g.ny * g.nz; i += blockDim.x) {
    int y = i / g.nz, z = i % g.nz;
    T seed = T((7 * x + 13 * y + z_factor * z) % 64) / 64;
    u[(long long)x * g.plane + y * g.row + z] = T(scale) * (T(base) + T(slope) * seed);
  }
}

// For each thread, the sum over its cells of (the sum of the components - mean)^2.
template <typename T>
__device__ void add_squares(Grid g, const T* u, int components, double mean, double* sums) {
  double sum = 0;
  for (int i = threadIdx.x; i < g.ny * g.nz; i += blockDim.x) {
    double value = 0;
    for (long long q = 0; q < components; q++)
      value += u[(q * g.nx + blockIdx.x) * g.plane + i / g.nz * g.row + i % g.nz];
    sum = fma(value - mean, value - mean, sum);
  }
  sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

#define FOR_TYPE(T, bytes)                                                                    \
  KERNEL(128) fill##bytes(Grid g, T* u, int z_factor, double base, double slope, double scale) { \
    fill(g, u, z_factor, base, slope, scale);                                                 \
  }                                                                                           \
  KERNEL(128) add_squares##bytes(Grid g, const T* u, int components, double mean, double* sums) { \
    add_squares(g, u, components, mean, sums);                                                \
  }
FOR_TYPE(float, 4)
FOR_TYPE(double, 8)
