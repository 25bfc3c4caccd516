// CUDA's asynchronous copies at their worst: each spoils its place at once, and fills it only when awaited.
// What spoils it is finite, because attention works out a row of NaN again without shared memory.

#define MOST_COPIES 128
#define OPEN_COPIES() \
  struct { __local uint4* to; uint4 value; int batch; } copies[MOST_COPIES]; \
  int started = 0, finished = 0, batches = 0
#define START_COPY(place, from, valid) { \
  const int slot = started++ % MOST_COPIES; \
  copies[slot].to = (__local uint4*)(place); \
  copies[slot].value = (valid) ? *(__global uint4*)(from) : (uint4)(0); \
  copies[slot].batch = batches; \
  *copies[slot].to = (uint4)(0x42424242); \
}
#define COMMIT_COPIES() ++batches
#ifndef AWAIT_COPIES
#define AWAIT_COPIES(unfinished) \
  for (; finished < started && copies[finished % MOST_COPIES].batch < batches - unfinished; ++finished) \
    *copies[finished % MOST_COPIES].to = copies[finished % MOST_COPIES].value
#endif
