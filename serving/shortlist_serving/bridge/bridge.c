// Triton's backend for `shortlist serve`. It only moves bytes: a batch of requests goes to a worker process
// as one frame, and the answers come back as another. backend/frames.py describes both.
//
// Triton's batcher has no bound, since a bounded one sleeps on the last request of a burst. It hands its
// batches to a queue here, which has the bound and the timeouts, and each instance's thread takes from that.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "triton.h"

#define EXPORTED __attribute__((visibility("default"))) Error*
#define TRY(call) do { Error* failure = (call); if (failure) return failure; } while (0)
#define MAX_ROWS 4096
#define MAX_ANSWER_BYTES (1ull << 32)
#define KEPT_BYTES (1u << 20)  // a larger buffer is freed after its batch
#define TICK_MS 100            // how often a thread looks for a dead worker and for expired requests
#define HOLD_MS 2              // how long Triton may go on batching while every worker is busy

typedef struct { char* bytes; uint64_t size, room; } Buffer;
typedef struct { const char* at; uint64_t left; } Reader;
typedef struct { uint64_t max_rows, max_waiting, timeout_us, may_shorten; } Limits;  // from the worker
typedef struct Job { Request* request; uint64_t rows, deadline; struct Job* next; } Job;

typedef struct {  // one for each version of a model
  pthread_mutex_t lock;
  pthread_cond_t has_work, has_room;
  Limits limits;
  Job *first, **end;
  uint64_t waiting, idle, swept;
  Metric* gauge;
} Queue;

typedef struct {  // one for each instance
  Instance* instance;
  Queue* queue;
  pthread_t thread;
  pid_t pid;
  int socket;
  bool stopping;
  Buffer setup, in, out;
} Worker;

static uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void wait_until(pthread_cond_t* condition, Queue* queue, uint64_t end) {
  struct timespec time = {end / 1000000000, end % 1000000000};
  pthread_cond_timedwait(condition, &queue->lock, &time);
}

static bool failed(Error* error) {
  if (error) TRITONSERVER_ErrorDelete(error);
  return error;
}

static void* allocated(void* memory) {
  if (!memory) abort();  // the supervisor starts Triton again
  return memory;
}

// ---- Frames

static void reserve(Buffer* buffer, uint64_t more) {
  if (buffer->room - buffer->size >= more && buffer->bytes) return;
  buffer->room = 4096 + buffer->size + buffer->size / 2 + more;
  buffer->bytes = allocated(realloc(buffer->bytes, buffer->room));
}

static void put(Buffer* buffer, const void* data, uint64_t size) {
  reserve(buffer, size);
  if (size) memcpy(buffer->bytes + buffer->size, data, size);
  buffer->size += size;
}

static void put_text(Buffer* buffer, const char* text) { put(buffer, text, strlen(text) + 1); }

// A sized part starts with its length, which is filled in when it ends.
static uint64_t begin_part(Buffer* buffer) {
  put(buffer, &(uint64_t){0}, 8);
  return buffer->size;
}

static void end_part(Buffer* buffer, uint64_t start) {
  memcpy(buffer->bytes + start - 8, &(uint64_t){buffer->size - start}, 8);
}

static void empty(Buffer* buffer, uint64_t kept) {
  buffer->size = 0;
  if (buffer->room > kept) free(buffer->bytes), *buffer = (Buffer){0};
}

// Every read of an answer goes through here. NULL if the frame is too short.
static const char* take(Reader* reader, uint64_t size) {
  if (size > reader->left) return NULL;
  reader->at += size, reader->left -= size;
  return reader->at - size;
}

static bool take_into(Reader* reader, void* target, uint64_t size) {
  const char* source = take(reader, size);
  if (source) memcpy(target, source, size);
  return source;
}

static const char* take_text(Reader* reader) {
  return take(reader, strnlen(reader->at, reader->left) + 1);
}

static Error* put_request(Buffer* frame, const Job* job) {
  Tensor* input;
  uint32_t parameters, outputs, parts;
  TRY(TRITONBACKEND_RequestInput(job->request, "INPUT", &input));
  TRY(TRITONBACKEND_InputProperties(input, NULL, NULL, NULL, NULL, NULL, &parts));
  TRY(TRITONBACKEND_RequestParameterCount(job->request, &parameters));
  TRY(TRITONBACKEND_RequestOutputCount(job->request, &outputs));
  put(frame, &job->rows, 8);
  uint64_t start = begin_part(frame);
  for (uint32_t i = 0; i < parameters; i++) {
    const char* name;
    const void* value;
    int type;
    TRY(TRITONBACKEND_RequestParameter(job->request, i, &name, &type, &value));
    if (type < 0 || type > DOUBLE_PARAMETER) return TRITONSERVER_ErrorNew(INVALID_ARG, "a parameter has an unknown type");
    put(frame, &"sq?d"[type], 1), put_text(frame, name);
    put(frame, value, type == STRING_PARAMETER ? strlen(value) + 1 : type == BOOL_PARAMETER ? 1 : 8);
  }
  for (uint32_t i = 0; i < outputs; i++) {
    const char* name;
    TRY(TRITONBACKEND_RequestOutputName(job->request, i, &name));
    put(frame, "o", 1), put_text(frame, name);
  }
  end_part(frame, start), start = begin_part(frame);
  for (uint32_t i = 0; i < parts; i++) {
    const void* data;
    uint64_t size;
    int memory = MEMORY_CPU;
    TRY(TRITONBACKEND_InputBuffer(input, i, &data, &size, &memory, &(int64_t){0}));
    if (memory == MEMORY_GPU) return TRITONSERVER_ErrorNew(INVALID_ARG, "the input must be in the host's memory");
    put(frame, data, size);
  }
  end_part(frame, start);
  return NULL;
}

static Error* put_output(Response* response, const char* name, int type, const int64_t* shape, const char* data, uint64_t size) {
  Tensor* output;
  void* target;
  int memory = MEMORY_CPU;
  TRY(TRITONBACKEND_ResponseOutput(response, &output, name, type, shape, 2));
  TRY(TRITONBACKEND_OutputBuffer(output, &target, size, &memory, &(int64_t){0}));
  if (memory == MEMORY_GPU) return TRITONSERVER_ErrorNew(INVALID_ARG, "an output must be in the host's memory");
  if (size && target) memcpy(target, data, size);
  return NULL;
}

// Reads one answer into `response`, or into `error`. False if it is malformed.
static bool take_answer(Reader* reader, Response* response, Error** error) {
  struct { uint32_t code, outputs; } head;
  if (!take_into(reader, &head, sizeof head) || head.code > CANCELLED) return false;
  if (head.code) {
    const char* message = take_text(reader);
    return message && (*error = TRITONSERVER_ErrorNew(head.code, message));
  }
  while (head.outputs--) {
    struct { uint32_t type, rows; uint64_t columns, size; } tensor;
    if (!take_into(reader, &tensor, sizeof tensor) || !tensor.type || tensor.type > TYPE_BYTES) return false;
    const char *name = take_text(reader), *data = take(reader, tensor.size);
    if (!name || !data || tensor.rows > MAX_ROWS || tensor.columns > MAX_ANSWER_BYTES) return false;
    uint64_t cells = tensor.rows * tensor.columns, width = TRITONSERVER_DataTypeByteSize(tensor.type);
    if (width ? tensor.size != cells * width : tensor.size < 4 * cells) return false;
    int64_t shape[] = {tensor.rows, tensor.columns};
    if (response && !*error) *error = put_output(response, name, tensor.type, shape, data, tensor.size);
  }
  return true;
}

// ---- Responses, and the queue

// `times` are when the batch started, and when the worker got it and answered.
static void finish(Worker* worker, Job* job, Response* response, Error* error, const uint64_t times[3]) {
  if (response || !failed(TRITONBACKEND_ResponseNew(&response, job->request)))
    failed(TRITONBACKEND_ResponseSend(response, FINAL, error));
  failed(TRITONBACKEND_ModelInstanceReportStatistics(
      worker->instance, job->request, !failed(error), times[0], times[1], times[2], now()));
  failed(TRITONBACKEND_RequestRelease(job->request, RELEASE_ALL));
  free(job);
}

static void refuse(Worker* worker, Job* job, Error* error) {
  uint64_t time = now();
  finish(worker, job, NULL, error, (uint64_t[]){time, time, time});
}

// The next three hold the queue's lock.
static Job* unlinked(Queue* queue, Job** link) {
  Job* job = *link;
  if (!(*link = job->next)) queue->end = link;
  queue->waiting--;
  return job;
}

static bool dropped(Worker* worker, Job** link, uint64_t time) {
  bool cancelled = false;
  failed(TRITONBACKEND_RequestIsCancelled((*link)->request, &cancelled));
  if (!cancelled && time < (*link)->deadline) return false;
  const char* message = cancelled ? "Request cancelled" : "Request timeout expired";
  refuse(worker, unlinked(worker->queue, link), TRITONSERVER_ErrorNew(cancelled ? CANCELLED : UNAVAILABLE, message));
  return true;
}

static void sweep(Worker* worker) {
  Queue* queue = worker->queue;
  uint64_t time = now();
  if (time > queue->swept + HOLD_MS * 1000000ull) {
    for (Job** link = &queue->first; *link;)
      if (!dropped(worker, link, time)) link = &(*link)->next;
    queue->swept = time;
  }
  if (queue->gauge) failed(TRITONSERVER_MetricSet(queue->gauge, queue->waiting));
}

// ---- The worker process

// Requests must expire meanwhile, however long the worker takes.
static void await(Worker* worker, short event) {
  while (poll(&(struct pollfd){worker->socket, event, 0}, 1, TICK_MS) == 0) {
    pthread_mutex_lock(&worker->queue->lock);
    sweep(worker);
    pthread_mutex_unlock(&worker->queue->lock);
  }
}

// Sends a frame, and reads one into `out`. False if the worker has died, or sends too much.
static bool exchange(Worker* worker, const Buffer* frame, Reader* answer) {
  for (uint64_t sent = 0; sent < frame->size;) {
    ssize_t count = send(worker->socket, frame->bytes + sent, frame->size - sent, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return false;
    if (count < 0) await(worker, POLLOUT); else sent += count;
  }
  Buffer* out = &worker->out;
  uint64_t size = 0;
  for (out->size = 0; out->size < 8 + size;) {
    reserve(out, 65536), await(worker, POLLIN);
    ssize_t count = recv(worker->socket, out->bytes + out->size, out->room - out->size, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return false;
    if (count > 0 && (out->size += count) >= 8) memcpy(&size, out->bytes, 8);
    if (size > MAX_ANSWER_BYTES) return false;
  }
  *answer = (Reader){out->bytes + 8, size};
  return out->size == 8 + size;
}

static void stop_worker(Worker* worker) {
  if (!worker->pid) return;
  close(worker->socket), kill(worker->pid, SIGKILL), waitpid(worker->pid, NULL, 0);
  worker->pid = 0;
}

// Starts the worker, and waits until its model is warm. One that dies without a word gets a second try.
static Error* start_worker(Worker* worker, char* occasion) {
  char* command[] = {getenv("SHORTLIST_PYTHON"), "-m", getenv("SHORTLIST_WORKER"), occasion, NULL};
  for (int attempt = 0; attempt < 2 && command[0] && command[2]; attempt++) {
    int ends[2];
    posix_spawn_file_actions_t actions;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) break;
    posix_spawn_file_actions_init(&actions), posix_spawn_file_actions_adddup2(&actions, ends[1], 0);
    if (posix_spawn(&worker->pid, command[0], &actions, NULL, command, environ)) worker->pid = 0, close(ends[0]);
    posix_spawn_file_actions_destroy(&actions), close(ends[1]), worker->socket = ends[0];
    Reader answer;
    Limits limits;
    Error* error = NULL;
    if (worker->pid && exchange(worker, &worker->setup, &answer) && take_answer(&answer, NULL, &error) && !error &&
        take_into(&answer, &limits, sizeof limits) && limits.max_rows <= MAX_ROWS) {
      pthread_mutex_lock(&worker->queue->lock);
      worker->queue->limits = limits;
      pthread_mutex_unlock(&worker->queue->lock);
      return NULL;
    }
    stop_worker(worker);
    if (error) return error;
  }
  return TRITONSERVER_ErrorNew(INTERNAL, "its process died; it may have run out of memory");
}

// Every SDK takes these last words for a crash, and tries again.
static Error* worker_died(void) { return TRITONSERVER_ErrorNew(UNAVAILABLE, "the model's worker process died: Socket closed"); }

static void run(Worker* worker, Job** jobs, uint32_t count) {
  uint64_t times[3] = {now()}, rows = 0, start = begin_part(&worker->in);
  uint32_t sent = 0;
  for (uint32_t i = 0; i < count; i++) {
    uint64_t before = worker->in.size;
    Error* error = put_request(&worker->in, jobs[i]);
    if (error) worker->in.size = before, refuse(worker, jobs[i], error);
    else rows += jobs[i]->rows, jobs[sent++] = jobs[i];
  }
  end_part(&worker->in, start), times[1] = now();
  Reader answers = {0};
  bool sound = exchange(worker, &worker->in, &answers);
  times[2] = now();
  failed(TRITONBACKEND_ModelInstanceReportBatchStatistics(worker->instance, rows, times[0], times[1], times[2], times[2]));
  for (uint32_t i = 0; i < sent; i++) {
    Response* response = NULL;
    Error* error = TRITONBACKEND_ResponseNew(&response, jobs[i]->request);
    if (!(sound = sound && !error && take_answer(&answers, response, &error))) {
      failed(error), error = worker_died();
    }
    finish(worker, jobs[i], response, error, times);
  }
  if (!sound || answers.left) stop_worker(worker);
  empty(&worker->in, KEPT_BYTES), empty(&worker->out, KEPT_BYTES);
}

static void* work(void* state) {
  Worker* worker = state;
  Queue* queue = worker->queue;
  Job* jobs[MAX_ROWS];
  int failures = 0;
  for (bool stopping = false; !stopping;) {
    // A worker never speaks first, so anything to read means that it has ended.
    if (!worker->pid || poll(&(struct pollfd){worker->socket, POLLIN, 0}, 1, 0) > 0) {
      stop_worker(worker);
      failures = failed(start_worker(worker, "again")) ? failures + 1 : 0;
    }
    uint32_t count = 0;
    pthread_mutex_lock(&queue->lock);
    // A version that was just replaced has lost its files. Without its requests, Triton soon stops it.
    if (failures > 1 && !worker->stopping) fputs("E A worker could not be started again\n", stderr), _exit(1);
    while (failures && queue->first) refuse(worker, unlinked(queue, &queue->first), worker_died());
    if (!queue->first && !worker->stopping && !failures) {
      queue->idle++, pthread_cond_broadcast(&queue->has_room);
      wait_until(&queue->has_work, queue, now() + TICK_MS * 1000000ull), queue->idle--;
    }
    for (uint64_t rows = 0, time = now(); queue->first && (!rows || rows + queue->first->rows <= queue->limits.max_rows);)
      if (!dropped(worker, &queue->first, time)) rows += (jobs[count++] = unlinked(queue, &queue->first))->rows;
    if (queue->first) pthread_cond_signal(&queue->has_work);
    sweep(worker), stopping = worker->stopping;
    pthread_mutex_unlock(&queue->lock);
    if (count) run(worker, jobs, count);
  }
  return NULL;
}

// ---- What Triton calls, in the order of a model's life

static Family* queued_requests;

static void make_gauges(void) {
  failed(TRITONSERVER_MetricFamilyNew(&queued_requests, GAUGE, "shortlist_queued_requests", "Requests that wait."));
}

EXPORTED TRITONBACKEND_GetBackendAttribute(void* backend, void* attributes) {
  (void)backend;
  return TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading(attributes, true);
}

EXPORTED TRITONBACKEND_ModelInitialize(Model* model) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  const char* name;
  uint64_t version;
  char number[24];
  TRY(TRITONBACKEND_ModelName(model, &name));
  TRY(TRITONBACKEND_ModelVersion(model, &version));
  Queue* queue = allocated(calloc(1, sizeof *queue));
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic), pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&queue->has_work, &monotonic), pthread_cond_init(&queue->has_room, &monotonic);
  pthread_mutex_init(&queue->lock, NULL), queue->end = &queue->first;
  pthread_once(&once, make_gauges), snprintf(number, sizeof number, "%llu", (unsigned long long)version);
  Parameter* labels[] = {
      TRITONSERVER_ParameterNew("model", STRING_PARAMETER, name), TRITONSERVER_ParameterNew("version", STRING_PARAMETER, number)};
  if (queued_requests) failed(TRITONSERVER_MetricNew(&queue->gauge, queued_requests, labels, 2));
  TRITONSERVER_ParameterDelete(labels[0]), TRITONSERVER_ParameterDelete(labels[1]);
  return TRITONBACKEND_ModelSetState(model, queue);
}

static Error* put_setup(Buffer* frame, Instance* instance, Model* model) {
  struct { uint64_t version; int32_t kind, device; } place;
  const char *folder, *json;
  Message* config;
  size_t size;
  TRY(TRITONBACKEND_ModelVersion(model, &place.version));
  TRY(TRITONBACKEND_ModelInstanceKind(instance, &place.kind));
  TRY(TRITONBACKEND_ModelInstanceDeviceId(instance, &place.device));
  TRY(TRITONBACKEND_ModelRepository(model, &(int){0}, &folder));
  TRY(TRITONBACKEND_ModelConfig(model, 1, &config));
  place.device = place.kind == INSTANCE_GPU ? place.device : -1;
  Error* error = TRITONSERVER_MessageSerializeToJson(config, &json, &size);
  uint64_t start = begin_part(frame);
  if (!error) put(frame, &place, sizeof place), put_text(frame, folder), put(frame, json, size);
  end_part(frame, start), failed(TRITONSERVER_MessageDelete(config));
  return error;
}

static void discard(Worker* worker) {
  stop_worker(worker), empty(&worker->setup, 0), empty(&worker->in, 0), empty(&worker->out, 0), free(worker);
}

EXPORTED TRITONBACKEND_ModelInstanceInitialize(Instance* instance) {
  Model* model;
  void* queue;
  TRY(TRITONBACKEND_ModelInstanceModel(instance, &model));
  TRY(TRITONBACKEND_ModelState(model, &queue));
  Worker* worker = allocated(calloc(1, sizeof *worker));
  worker->instance = instance, worker->queue = queue;
  Error* error = put_setup(&worker->setup, instance, model);
  if (!error) error = start_worker(worker, "first");
  if (!error && pthread_create(&worker->thread, NULL, work, worker)) error = TRITONSERVER_ErrorNew(INTERNAL, "no thread");
  if (error) discard(worker);
  return error ? error : TRITONBACKEND_ModelInstanceSetState(instance, worker);
}

static Error* admit(Queue* queue, Job* job, uint64_t room) {
  Tensor* input;
  const int64_t* shape;
  uint32_t axes;
  uint64_t asked, timeout = queue->limits.timeout_us;
  if (queue->waiting >= room) return TRITONSERVER_ErrorNew(UNAVAILABLE, "Exceeds maximum queue size");
  TRY(TRITONBACKEND_RequestInput(job->request, "INPUT", &input));
  TRY(TRITONBACKEND_InputProperties(input, NULL, NULL, &shape, &axes, NULL, NULL));
  TRY(TRITONBACKEND_InferenceRequestTimeoutMicroseconds(job->request, &asked));
  if (axes != 2 || shape[0] < 1 || shape[0] > MAX_ROWS) return TRITONSERVER_ErrorNew(INVALID_ARG, "the input has no rows, or too many");
  if (asked && asked < timeout && queue->limits.may_shorten) timeout = asked;
  job->rows = shape[0], job->deadline = timeout ? now() + 1000 * timeout : UINT64_MAX;
  *queue->end = job, queue->end = &job->next, queue->waiting++;
  return NULL;
}

EXPORTED TRITONBACKEND_ModelInstanceExecute(Instance* instance, Request** requests, uint32_t count) {
  void* state;
  TRY(TRITONBACKEND_ModelInstanceState(instance, &state));
  Worker* worker = state;
  Queue* queue = worker->queue;
  pthread_mutex_lock(&queue->lock);
  uint64_t room = queue->limits.max_waiting + (queue->idle && !queue->first ? count : 0);  // those do not wait
  for (uint32_t i = 0; i < count; i++) {
    Job* job = allocated(calloc(1, sizeof *job));
    job->request = requests[i];
    Error* error = admit(queue, job, room);
    if (error) refuse(worker, job, error);
  }
  sweep(worker), pthread_cond_signal(&queue->has_work);
  // Triton gathers its next batch until this returns.
  for (uint64_t end = now() + HOLD_MS * 1000000ull; queue->idle <= (queue->first != NULL) && now() < end;)
    wait_until(&queue->has_room, queue, end);
  pthread_mutex_unlock(&queue->lock);
  return NULL;
}

// A request keeps its model alive, so the queue is empty by the time that the last instance ends.
EXPORTED TRITONBACKEND_ModelInstanceFinalize(Instance* instance) {
  void* state = NULL;
  TRY(TRITONBACKEND_ModelInstanceState(instance, &state));
  Worker* worker = state;
  if (!worker) return NULL;
  pthread_mutex_lock(&worker->queue->lock);
  worker->stopping = true, pthread_cond_broadcast(&worker->queue->has_work);
  pthread_mutex_unlock(&worker->queue->lock);
  pthread_join(worker->thread, NULL), discard(worker);
  return NULL;
}

EXPORTED TRITONBACKEND_ModelFinalize(Model* model) {
  void* state = NULL;
  TRY(TRITONBACKEND_ModelState(model, &state));
  Queue* queue = state;
  if (queue && queue->gauge) failed(TRITONSERVER_MetricDelete(queue->gauge));
  free(queue);
  return NULL;
}
