// The part of Triton's backend API, version 1.19, that the bridge calls. NVIDIA's headers are C++ only.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Error Error;
typedef struct Model Model;
typedef struct Instance Instance;
typedef struct Request Request;
typedef struct Response Response;
typedef struct Tensor Tensor;
typedef struct Message Message;
typedef struct Parameter Parameter;
typedef struct Family Family;
typedef struct Metric Metric;

enum { INTERNAL = 1, INVALID_ARG = 3, UNAVAILABLE = 4, CANCELLED = 7 };
enum { STRING_PARAMETER = 0, INT_PARAMETER = 1, BOOL_PARAMETER = 2, DOUBLE_PARAMETER = 3 };
enum { MEMORY_CPU = 0, MEMORY_GPU = 2, INSTANCE_GPU = 2, GAUGE = 1, TYPE_BYTES = 13, FINAL = 1, RELEASE_ALL = 1 };

Error* TRITONSERVER_ErrorNew(int code, const char* message);
void TRITONSERVER_ErrorDelete(Error*);
uint32_t TRITONSERVER_DataTypeByteSize(int type);
Error* TRITONSERVER_MessageSerializeToJson(Message*, const char** json, size_t* size);
Error* TRITONSERVER_MessageDelete(Message*);
Parameter* TRITONSERVER_ParameterNew(const char* name, int type, const void* value);
void TRITONSERVER_ParameterDelete(Parameter*);
Error* TRITONSERVER_MetricFamilyNew(Family**, int kind, const char* name, const char* description);
Error* TRITONSERVER_MetricNew(Metric**, Family*, Parameter** labels, uint64_t count);
Error* TRITONSERVER_MetricSet(Metric*, double value);
Error* TRITONSERVER_MetricDelete(Metric*);

Error* TRITONBACKEND_BackendAttributeSetParallelModelInstanceLoading(void* attributes, bool enabled);
Error* TRITONBACKEND_ModelName(Model*, const char**);
Error* TRITONBACKEND_ModelVersion(Model*, uint64_t*);
Error* TRITONBACKEND_ModelRepository(Model*, int* kind, const char** folder);
Error* TRITONBACKEND_ModelConfig(Model*, uint32_t config_version, Message**);
Error* TRITONBACKEND_ModelState(Model*, void**);
Error* TRITONBACKEND_ModelSetState(Model*, void*);

Error* TRITONBACKEND_ModelInstanceModel(Instance*, Model**);
Error* TRITONBACKEND_ModelInstanceKind(Instance*, int*);
Error* TRITONBACKEND_ModelInstanceDeviceId(Instance*, int32_t*);
Error* TRITONBACKEND_ModelInstanceState(Instance*, void**);
Error* TRITONBACKEND_ModelInstanceSetState(Instance*, void*);
// The times, in nanoseconds, are when the batch starts, when its ranking starts and ends, and when it ends.
Error* TRITONBACKEND_ModelInstanceReportStatistics(Instance*, Request*, bool ok, uint64_t, uint64_t, uint64_t, uint64_t);
Error* TRITONBACKEND_ModelInstanceReportBatchStatistics(Instance*, uint64_t rows, uint64_t, uint64_t, uint64_t, uint64_t);

Error* TRITONBACKEND_RequestInput(Request*, const char* name, Tensor**);
Error* TRITONBACKEND_InputProperties(
    Tensor*, const char** name, int* type, const int64_t** shape, uint32_t* axes, uint64_t* size, uint32_t* parts);
Error* TRITONBACKEND_InputBuffer(Tensor*, uint32_t part, const void** data, uint64_t* size, int* memory, int64_t* device);
Error* TRITONBACKEND_RequestParameterCount(Request*, uint32_t*);
Error* TRITONBACKEND_RequestParameter(Request*, uint32_t index, const char** name, int* type, const void** value);
Error* TRITONBACKEND_RequestOutputCount(Request*, uint32_t*);
Error* TRITONBACKEND_RequestOutputName(Request*, uint32_t index, const char**);
Error* TRITONBACKEND_RequestIsCancelled(Request*, bool*);
Error* TRITONBACKEND_InferenceRequestTimeoutMicroseconds(Request*, uint64_t*);
Error* TRITONBACKEND_RequestRelease(Request*, uint32_t flags);

Error* TRITONBACKEND_ResponseNew(Response**, Request*);
Error* TRITONBACKEND_ResponseOutput(Response*, Tensor**, const char* name, int type, const int64_t* shape, uint32_t axes);
Error* TRITONBACKEND_OutputBuffer(Tensor*, void** data, uint64_t size, int* memory, int64_t* device);
Error* TRITONBACKEND_ResponseSend(Response*, uint32_t flags, Error*);
