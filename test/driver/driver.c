// Stands where libcuda would. It is compiled against NVIDIA's cuda.h, so the symbols' names and signatures and the
// constants are the real ones. It checks handles, the current context and the documented limits, and hands memory
// and launches to the emulator. Work waits in its stream until somebody waits for it, as late as a GPU may do it.
// All streams share one queue, and the emulator finds the races that a missing wait between them would allow.
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "emulator.h"

static Emulator emulator;
static Gpu gpu;
static char misuse[256];
static int initialised, retained, idle;
static CUresult poison;
static const char *failing_call;
static CUresult failing_result;
static struct CUctx_st { int unused; } primary;
static _Thread_local CUcontext current;
// The emulator is JavaScript, so only the thread that connected it can run work.
static _Thread_local int is_connected;
static _Atomic uint64_t busy_until;
static int queries;

static uint64_t now(void) {
  struct timespec time;
  return clock_gettime(CLOCK_MONOTONIC, &time), time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void sleep_while_busy(void) {
  while (now() < busy_until) nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

// ---- Handles ----

typedef enum { FREED, MODULE, FUNCTION, STREAM, EVENT, DEVICE_MEMORY, PINNED_MEMORY, GRAPH, EXECUTABLE } Kind;

typedef struct Object {
  Kind kind;
  struct Object *next, *module;
  uint64_t address, size;
  int id, static_shared, param_bytes, dynamic_shared;
  // The offset and size of each parameter.
  int param_count, *places;
  int recorded, pending, blocking;
  _Atomic int queries;
  char *name;
  // A graph's nodes, and on a stream the graph that it is capturing.
  struct Work *nodes;
  struct Object *capture;
  int invalidated;
  // A stream's number on the emulator: 0, unless its first use was a wait. On an event, the stream of its last record.
  int number, used;
  struct Object *source;
  // Whether a stream has been drawn into the capture, and whether it has work there that nothing has waited for.
  int captured, unjoined;
} Object;

static Object *objects;

static Object *create(Kind kind) {
  Object *object = calloc(1, sizeof *object);
  object->kind = kind;
  object->next = objects;
  return objects = object;
}

// The object is unlinked but never freed, so a stale handle is recognised and never equals a new one.
static void destroy(Object *object) {
  free(object->places), object->places = NULL;
  free(object->name), object->name = NULL;
  Object **link = &objects;
  while (*link != object) link = &(*link)->next;
  *link = object->next;
  object->kind = FREED;
}

static Object *lookup(const void *handle, Kind kind) {
  for (Object *it = objects; it; it = it->next)
    if (it == handle && it->kind == kind) return it;
  return NULL;
}

static Object *containing(Kind kind, uint64_t address, uint64_t size) {
  for (Object *it = objects; it; it = it->next)
    if (it->kind == kind && address >= it->address && address + size <= it->address + it->size) return it;
  return NULL;
}

static CUresult refuse(const char *call, const char *condition, CUresult result) {
  snprintf(misuse, sizeof misuse, "%s requires %s", call, condition);
  return result;
}

#define REQUIRE(condition, result) \
  if (!(condition)) return refuse(__func__, #condition, result)
#define VALID(condition) REQUIRE(condition, CUDA_ERROR_INVALID_VALUE)
#define HANDLE(name, handle, kind)     \
  Object *name = lookup(handle, kind); \
  REQUIRE(name, CUDA_ERROR_INVALID_HANDLE)
#define STARTED()                                                            \
  REQUIRE(initialised, CUDA_ERROR_NOT_INITIALIZED);                          \
  if (failing_call && strcmp(failing_call, __func__) == 0) return failing_call = NULL, failing_result
#define CAPTURABLE()                                                     \
  STARTED();                                                             \
  REQUIRE(current == &primary && retained, CUDA_ERROR_INVALID_CONTEXT); \
  if (poison) return poison
// Stricter than a real driver, which lets some of these pass: any other call ruins a capture.
#define IN_CONTEXT()                          \
  CAPTURABLE();                               \
  if (capturing) capturing->invalidated = 1; \
  REQUIRE(!capturing, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

// ---- Enqueued work ----

typedef struct Work {
  enum { TO_DEVICE, TO_HOST, WITHIN, FILL, LAUNCH, SIGNAL, WAIT } kind;
  struct Work *next;
  Object *object;
  uint64_t device, from, size;
  int stream, on;
  void *host;
  unsigned shape[7];
  unsigned char params[];
} Work;

static Work *queue, **queue_end = &queue;

// The stream that is capturing, and the end of its graph.
static Object *capturing;
static Work **nodes_end;
static int graph_launches;

static size_t footprint(int kind, uint64_t size) { return sizeof(Work) + (kind == LAUNCH ? size : 0); }

static Work *append(Work ***end, Work *work) {
  **end = work;
  *end = &work->next;
  return work->next = NULL, work;
}

// Stricter than a real driver: while one stream captures, no stream outside the capture may get work.
#define ON_STREAM(handle)         \
  HANDLE(stream, handle, STREAM); \
  REQUIRE(!capturing || stream->captured, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)

static Work *enqueue(Object *stream, int kind, uint64_t device, void *host, uint64_t size) {
  stream->used = 1, stream->unjoined = capturing && stream != capturing;
  Work *work = calloc(1, footprint(kind, size));
  *work = (Work){.kind = kind, .device = device, .host = host, .size = size, .stream = stream->number};
  return append(capturing ? &nodes_end : &queue_end, work);
}

static void append_copies(Work ***end, const Work *node) {
  for (; node; node = node->next) {
    size_t bytes = footprint(node->kind, node->size);
    append(end, memcpy(malloc(bytes), node, bytes));
  }
}

// Runs everything, or only as far as an event.
static CUresult flush(const Object *event) {
  sleep_while_busy();
  while (queue && (!event || event->pending)) {
    Work *work = queue;
    if (!(queue = work->next)) queue_end = &queue;
    if (work->kind == SIGNAL) work->object->pending--, work->object->address = emulator.nanoseconds();
    else if (poison) ;
    else if (work->kind == LAUNCH)
      poison = emulator.launch(work->object->id, work->shape, work->params, work->size, work->stream);
    else if (work->kind == WITHIN) poison = emulator.copy_within(work->device, work->from, work->size, work->stream);
    else if (work->kind == WAIT) emulator.wait(work->stream, work->on);
    else if (work->kind == FILL) emulator.fill(work->device, work->shape[0], work->size);
    else emulator.copy(work->device, work->host, work->size, work->kind == TO_DEVICE);
    free(work);
  }
  return poison;
}

// ---- For the tests ----

void test_driver_connect(const Emulator *callbacks, const Gpu *description) {
  emulator = *callbacks;
  gpu = *description;
  is_connected = 1;
}

// The last rule that a caller broke, or "".
const char *test_driver_misuse(void) { return misuse; }

int test_driver_live_objects(void) {
  int count = retained;
  for (Object *it = objects; it; it = it->next) count += it->kind != FUNCTION;
  return count;
}

int test_driver_graph_launches(void) { return graph_launches; }

// For timing the host alone: from now on a launch returns at once, unchecked and undone.
void test_driver_drop_launches(void) { idle = 1; }

// Nothing finishes for this long.
void test_driver_stay_busy(int milliseconds) { busy_until = now() + 1000000ull * milliseconds; }

int test_driver_queries(void) { return queries; }

void test_driver_fail_next(const char *call, int result) {
  failing_call = strdup(call);
  failing_result = result;
}

// ---- Devices and contexts ----

CUresult cuInit(unsigned flags) {
  VALID(flags == 0);
  initialised = gpu.count > 0;
  return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) { return *version = gpu.version, CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(suffix) \
  case CUDA_ERROR_##suffix: return *name = "CUDA_ERROR_" #suffix, CUDA_SUCCESS
  switch (error) {
    NAME(INVALID_VALUE); NAME(OUT_OF_MEMORY); NAME(NOT_INITIALIZED); NAME(NO_DEVICE); NAME(INVALID_DEVICE);
    NAME(INVALID_CONTEXT); NAME(NO_BINARY_FOR_GPU); NAME(INVALID_PTX); NAME(UNSUPPORTED_PTX_VERSION);
    NAME(STREAM_CAPTURE_ISOLATION); NAME(STREAM_CAPTURE_UNJOINED);
    NAME(INVALID_HANDLE); NAME(NOT_FOUND); NAME(ILLEGAL_ADDRESS); NAME(MISALIGNED_ADDRESS); NAME(LAUNCH_FAILED);
    default: return *name = NULL, CUDA_ERROR_INVALID_VALUE;
  }
}

#define ON_DEVICE(device) \
  STARTED();              \
  REQUIRE(device >= 0 && device < gpu.count, CUDA_ERROR_INVALID_DEVICE)

CUresult cuDeviceGetCount(int *count) {
  STARTED();
  return *count = gpu.count, CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ON_DEVICE(ordinal);
  return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  ON_DEVICE(device);
  return snprintf(name, length, "Test driver (not a GPU)"), CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
  ON_DEVICE(device);
  return *bytes = gpu.memory_bytes, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  ON_DEVICE(device);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = gpu.arch / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = gpu.arch % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = gpu.multiprocessors, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return *value = gpu.shared_bytes, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return *value = 4096, CUDA_SUCCESS;
    default: return refuse(__func__, "an attribute that it knows", CUDA_ERROR_INVALID_VALUE);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ON_DEVICE(device);
  return retained++, *context = &primary, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  ON_DEVICE(device);
  REQUIRE(retained > 0, CUDA_ERROR_INVALID_CONTEXT);
  return retained--, CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  STARTED();
  REQUIRE(!context || (context == &primary && retained), CUDA_ERROR_INVALID_CONTEXT);
  return current = context, CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  IN_CONTEXT();
  return flush(NULL);
}

// ---- Modules and launches ----

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
  IN_CONTEXT();
  char *log = NULL;
  size_t log_bytes = 0;
  for (unsigned i = 0; i < count; i++) {
    VALID(options[i] == CU_JIT_ERROR_LOG_BUFFER || options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
    else log_bytes = (size_t)values[i];
  }
  const char *version = strstr(image, ".version");
  int major, minor;
  if (version && sscanf(version, ".version %d.%d", &major, &minor) == 2 && 10 * major + minor > gpu.newest_isa)
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  int id = emulator.load(image, log, log ? log_bytes : 0);
  if (id < 0) return CUDA_ERROR_INVALID_PTX;
  Object *object = create(MODULE);
  return object->id = id, *module = (CUmodule)object, CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
  IN_CONTEXT();
  HANDLE(module, handle, MODULE);
  VALID(!queue);
  for (Object *it = objects; it; it = it->next)
    if (it->module == module) destroy(it);
  return destroy(module), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle, const char *name) {
  IN_CONTEXT();
  HANDLE(module, handle, MODULE);
  for (Object *it = objects; it; it = it->next)
    if (it->module == module && strcmp(it->name, name) == 0) return *function = (CUfunction)it, CUDA_SUCCESS;
  int sizes[3 + 2 * MAX_PARAMS], id = emulator.find(module->id, name, sizes);
  if (id < 0) return CUDA_ERROR_NOT_FOUND;
  Object *object = create(FUNCTION);
  object->id = id, object->module = module, object->static_shared = sizes[0], object->param_bytes = sizes[1];
  object->param_count = sizes[2], object->name = strdup(name);
  memcpy(object->places = malloc(2 * sizes[2] * sizeof(int) + 1), sizes + 3, 2 * sizes[2] * sizeof(int));
  object->dynamic_shared = 48 * 1024 - object->static_shared;
  return *function = (CUfunction)object, CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  CAPTURABLE();
  HANDLE(function, handle, FUNCTION);
  VALID(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  VALID(value >= 0 && function->static_shared + value <= gpu.shared_bytes);
  return function->dynamic_shared = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                        unsigned z, unsigned shared_bytes, CUstream on, void **pointers, void **extra) {
  if (idle) return CUDA_SUCCESS;
  CAPTURABLE();
  HANDLE(function, handle, FUNCTION);
  ON_STREAM(on);
  VALID(grid_x && grid_y && grid_z && grid_x <= INT32_MAX && grid_y <= 65535 && grid_z <= 65535);
  VALID(x && y && z && x <= 1024 && y <= 1024 && z <= 64 && x * y * z <= 1024);
  VALID(shared_bytes <= (unsigned)function->dynamic_shared);
  // The layout of a block passed in `extra` is the compiler's secret once a parameter is aligned to more than 16 bytes.
  size_t size = function->param_bytes;
  VALID(!extra && (pointers || !size));
  Work *work = enqueue(stream, LAUNCH, 0, NULL, size);
  work->object = function;
  memcpy(work->shape, (unsigned[]){grid_x, grid_y, grid_z, x, y, z, shared_bytes}, sizeof work->shape);
  for (int i = 0; i < function->param_count; i++)
    memcpy((char *)work->params + function->places[2 * i], pointers[i], function->places[2 * i + 1]);
  return CUDA_SUCCESS;
}

// ---- Streams and events ----

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  IN_CONTEXT();
  VALID(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING);
  return *stream = (CUstream)create(STREAM), CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
  IN_CONTEXT();
  HANDLE(stream, handle, STREAM);
  return flush(NULL);
}

CUresult cuStreamDestroy(CUstream handle) {
  IN_CONTEXT();
  HANDLE(stream, handle, STREAM);
  return destroy(stream), CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  IN_CONTEXT();
  VALID(flags == CU_EVENT_DEFAULT || flags == CU_EVENT_BLOCKING_SYNC || flags == CU_EVENT_DISABLE_TIMING);
  Object *object = create(EVENT);
  return object->blocking = flags == CU_EVENT_BLOCKING_SYNC, *event = (CUevent)object, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream on) {
  CAPTURABLE();
  HANDLE(event, handle, EVENT);
  ON_STREAM(on);
  event->source = stream, event->captured = !!capturing, stream->used = 1;
  if (capturing) return CUDA_SUCCESS;
  event->recorded = 1, event->pending++, event->queries = 0;
  enqueue(stream, SIGNAL, 0, NULL, 0)->object = event;
  return CUDA_SUCCESS;
}

// It takes the event to have been recorded just now, after all the work of its stream so far.
CUresult cuStreamWaitEvent(CUstream on, CUevent handle, unsigned flags) {
  CAPTURABLE();
  HANDLE(stream, on, STREAM);
  HANDLE(event, handle, EVENT);
  VALID(flags == CU_EVENT_WAIT_DEFAULT && event->source);
  REQUIRE(event->captured == !!capturing, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  static int side_streams;
  if (!stream->used) stream->number = ++side_streams;
  stream->captured = !!capturing, event->source->unjoined = 0;
  enqueue(stream, WAIT, 0, NULL, 0)->on = event->source->number;
  return CUDA_SUCCESS;
}

static CUresult await_elsewhere(Object *event);

CUresult cuEventQuery(CUevent handle) {
  if (!is_connected) return now() < busy_until ? CUDA_ERROR_NOT_READY : await_elsewhere((Object *)handle);
  IN_CONTEXT();
  HANDLE(event, handle, EVENT);
  queries++;
  return now() < busy_until || (event->pending && ++event->queries <= 3) ? CUDA_ERROR_NOT_READY : flush(event);
}

// Another thread sleeps, and leaves the work to the next query. It stays off the list of objects, which has no lock.
static CUresult await_elsewhere(Object *event) {
  REQUIRE(current == &primary, CUDA_ERROR_INVALID_CONTEXT);
  if (failing_call && strcmp(failing_call, "cuEventSynchronize") == 0) return failing_call = NULL, failing_result;
  sleep_while_busy();
  REQUIRE(event->kind == EVENT && event->blocking && retained, CUDA_ERROR_INVALID_HANDLE);
  event->queries = 3;
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent handle) {
  if (!is_connected) return await_elsewhere((Object *)handle);
  IN_CONTEXT();
  HANDLE(event, handle, EVENT);
  return flush(event);
}

// Real drivers export the original beside the `_v2` that the header now names.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent from, CUevent to) {
  IN_CONTEXT();
  HANDLE(start, from, EVENT);
  HANDLE(end, to, EVENT);
  REQUIRE(start->recorded && end->recorded && !start->pending && !end->pending, CUDA_ERROR_NOT_READY);
  return *milliseconds = (end->address - start->address) / 1e6f, CUDA_SUCCESS;
}
_Static_assert(__builtin_types_compatible_p(__typeof__(cuEventElapsedTime), __typeof__(cuEventElapsedTime_v2)), "");

CUresult cuEventDestroy(CUevent handle) {
  IN_CONTEXT();
  HANDLE(event, handle, EVENT);
  return destroy(event), CUDA_SUCCESS;
}

// ---- Graphs ----

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  IN_CONTEXT();
  HANDLE(stream, handle, STREAM);
  VALID(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  capturing = stream, stream->captured = 1, stream->invalidated = 0, stream->capture = create(GRAPH);
  return nodes_end = &stream->capture->nodes, CUDA_SUCCESS;
}

static CUresult destroy_graph(Object *graph) {
  for (Work *node = graph->nodes, *next; node; node = next) next = node->next, free(node);
  return destroy(graph), CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  CAPTURABLE();
  HANDLE(stream, handle, STREAM);
  REQUIRE(capturing == stream, CUDA_ERROR_ILLEGAL_STATE);
  capturing = NULL;
  int unjoined = 0;
  for (Object *it = objects; it; it = it->next)
    if (it->kind == STREAM) unjoined |= it->unjoined, it->captured = it->unjoined = 0;
  if (unjoined) return destroy_graph(stream->capture), *graph = NULL, CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  if (stream->invalidated) return destroy_graph(stream->capture), *graph = NULL, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return *graph = (CUgraph)stream->capture, CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph handle, unsigned long long flags) {
  IN_CONTEXT();
  HANDLE(graph, handle, GRAPH);
  VALID(flags == 0);
  Object *object = create(EXECUTABLE);
  Work **end = &object->nodes;
  return append_copies(&end, graph->nodes), *executable = (CUgraphExec)object, CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream on) {
  IN_CONTEXT();
  HANDLE(executable, handle, EXECUTABLE);
  HANDLE(stream, on, STREAM);
  for (Work *node = executable->nodes; node; node = node->next)
    VALID(node->kind == LAUNCH ? node->object->kind == FUNCTION
                               : node->kind == WAIT || containing(DEVICE_MEMORY, node->device, node->size));
  return graph_launches++, append_copies(&queue_end, executable->nodes), CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
  IN_CONTEXT();
  HANDLE(graph, handle, GRAPH);
  return destroy_graph(graph);
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  IN_CONTEXT();
  HANDLE(executable, handle, EXECUTABLE);
  return destroy_graph(executable);
}

// ---- Memory ----

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  IN_CONTEXT();
  VALID(size > 0);
  uint64_t used = size;
  for (Object *it = objects; it; it = it->next) used += it->kind == DEVICE_MEMORY ? it->size : 0;
  if (used > gpu.memory_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  Object *memory = create(DEVICE_MEMORY);
  return memory->size = size, *address = memory->address = emulator.allocate(size), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  IN_CONTEXT();
  Object *memory = containing(DEVICE_MEMORY, address, 1);
  VALID(memory && memory->address == address);
  // The documentation does not promise that this waits for work in flight.
  VALID(!queue);
  return emulator.release(address), destroy(memory), CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pointer, size_t size) {
  IN_CONTEXT();
  VALID(size > 0);
  Object *memory = create(PINNED_MEMORY);
  return memory->size = size, memory->address = (uintptr_t)(*pointer = memset(malloc(size), 0xab, size)), CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) {
  IN_CONTEXT();
  Object *memory = containing(PINNED_MEMORY, (uintptr_t)pointer, 1);
  VALID(memory && memory->address == (uintptr_t)pointer);
  for (Work *work = queue; work; work = work->next) VALID((uintptr_t)work->host - memory->address >= memory->size);
  return free(pointer), destroy(memory), CUDA_SUCCESS;
}

static CUresult copy(int direction, CUdeviceptr device, const void *host, size_t size, CUstream on) {
  HANDLE(stream, on, STREAM);
  VALID(containing(DEVICE_MEMORY, device, size) && containing(PINNED_MEMORY, (uintptr_t)host, size));
  return enqueue(stream, direction, device, (void *)host, size), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream on) {
  IN_CONTEXT();
  return copy(TO_DEVICE, to, from, size, on);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream on) {
  IN_CONTEXT();
  return copy(TO_HOST, from, to, size, on);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream on) {
  CAPTURABLE();
  ON_STREAM(on);
  VALID(containing(DEVICE_MEMORY, to, size) && containing(DEVICE_MEMORY, from, size));
  return enqueue(stream, WITHIN, to, NULL, size)->from = from, CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream on) {
  CAPTURABLE();
  ON_STREAM(on);
  VALID(containing(DEVICE_MEMORY, to, size));
  return enqueue(stream, FILL, to, NULL, size)->shape[0] = value, CUDA_SUCCESS;
}

// ---- Tensor maps ----

static int element_bytes(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16: case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32: case CU_TENSOR_MAP_DATA_TYPE_INT32: case CU_TENSOR_MAP_DATA_TYPE_FLOAT32: return 4;
    case CU_TENSOR_MAP_DATA_TYPE_INT64: case CU_TENSOR_MAP_DATA_TYPE_FLOAT64: return 8;
    default: return 0;
  }
}

// What the two kinds of map share. `fields` comes with the box filled in.
static CUresult encode(CUtensorMap *map, MapFields fields, CUtensorMapDataType type, unsigned rank, void *address,
                       const cuuint64_t *dims, const cuuint64_t *strides, const cuuint32_t *steps,
                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                       CUtensorMapFloatOOBfill fill) {
  REQUIRE(gpu.arch >= 90, CUDA_ERROR_NOT_SUPPORTED);
  VALID((uintptr_t)map % _Alignof(CUtensorMap) == 0 && (uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0);
  VALID(element_bytes(type) && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B);
  VALID(promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE && strides);
  fields.address = (uintptr_t)address, fields.element_bytes = element_bytes(type), fields.rank = rank;
  fields.swizzle = swizzle == CU_TENSOR_MAP_SWIZZLE_128B ? 128 : swizzle == CU_TENSOR_MAP_SWIZZLE_64B ? 64
                   : swizzle == CU_TENSOR_MAP_SWIZZLE_32B ? 32 : 0;
  unsigned row_bytes = fields.box[0] * fields.element_bytes;
  VALID(row_bytes % 16 == 0 && (!fields.swizzle || row_bytes <= fields.swizzle));
  uint64_t span = dims[0] * element_bytes(type);
  for (unsigned i = 0; i < rank; i++) {
    VALID(dims[i] >= 1 && dims[i] <= 1ull << 32 && steps[i] >= 1 && steps[i] <= 8);
    fields.dims[i] = dims[i], fields.steps[i] = steps[i];
    if (i == 0) continue;
    VALID(strides[i - 1] % 16 == 0 && strides[i - 1] < 1ull << 40);
    fields.strides[i - 1] = strides[i - 1], span += strides[i - 1] * (dims[i] - 1);
  }
  emulator.encode(map, &fields);
  // Drivers up to 13.1 can leave this bit set for a small tensor. The emulator refuses a map that still has it.
  if (gpu.version <= 13010 && span < 128 * 1024) map->opaque[1] |= 1ull << 21;
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *dims, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  IN_CONTEXT();
  VALID(rank >= 1 && rank <= 5);
  MapFields fields = {0};
  for (unsigned i = 0; i < rank; i++) {
    VALID(box[i] >= 1 && box[i] <= 256 && steps[i] == 1);
    fields.box[i] = box[i];
  }
  return encode(map, fields, type, rank, address, dims, strides, steps, interleave, swizzle, promotion, fill);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *dims, const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  IN_CONTEXT();
  VALID(rank >= 3 && rank <= 5 && channels >= 1 && channels <= 256 && pixels >= 1 && pixels <= 1024);
  VALID(steps[rank - 1] == 1);
  MapFields fields = {.pixels = pixels, .box = {channels}};
  int reach = rank == 3 ? 32768 : rank == 4 ? 128 : 16;
  for (unsigned i = 0; i < rank - 2; i++) {
    VALID(lower[i] >= -reach && lower[i] < reach && upper[i] >= -reach && upper[i] < reach);
    VALID(lower[i] < (int64_t)dims[i + 1] + upper[i]);
    fields.lower[i] = lower[i], fields.upper[i] = upper[i];
  }
  return encode(map, fields, type, rank, address, dims, strides, steps, interleave, swizzle, promotion, fill);
}
