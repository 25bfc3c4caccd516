/* Runs a model once, for scripts/test-aarch64. Inputs come from standard input and outputs go to standard
 * output, each as its 64-bit sizes followed by its elements. */

#include <kiln/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void require(int condition, const char* problem) {
  if (condition) return;
  fprintf(stderr, "error: %s\n", problem);
  exit(1);
}

static void requireOk(kiln_status status) { require(status == KILN_OK, kiln_last_error()); }

static size_t byteCount(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= tensor->shape[axis];
  return bytes;
}

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes + 1);
  require(memory != NULL, "out of memory");
  return memory;
}

static void* readBytes(size_t bytes) {
  void* memory = allocate(bytes);
  require(fread(memory, 1, bytes, stdin) == bytes, "the input is too short");
  return memory;
}

int main(int argc, char** argv) {
  require(argc == 3, "usage: runner MODEL.so THREADS");
  kiln_model* model = NULL;
  requireOk(kiln_model_load(argv[1], atoi(argv[2]), &model));

  const size_t inputCount = kiln_model_input_count(model);
  DLTensor* inputs = allocate(inputCount * sizeof(DLTensor));
  for (size_t i = 0; i < inputCount; ++i) {
    const kiln_port* port = kiln_model_input(model, i);
    inputs[i] = (DLTensor){.device = {kDLCPU, 0}, .ndim = port->ndim, .dtype = port->dtype};
    inputs[i].shape = readBytes(port->ndim * sizeof(int64_t));
    inputs[i].data = readBytes(byteCount(&inputs[i]));
  }

  const size_t outputCount = kiln_model_output_count(model);
  DLManagedTensor** outputs = allocate(outputCount * sizeof(DLManagedTensor*));
  requireOk(kiln_model_run(model, inputs, inputCount, outputs, outputCount));
  for (size_t i = 0; i < outputCount; ++i) {
    const DLTensor* output = &outputs[i]->dl_tensor;
    fwrite(output->shape, sizeof(int64_t), output->ndim, stdout);
    fwrite(output->data, 1, byteCount(output), stdout);
  }
  return 0;
}
