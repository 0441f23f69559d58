// What a csgan_model is. Its contexts and streams share the contents, and may outlive it.
#pragma once

#include "core/backend.h"

namespace csgan {

struct Loaded {
  Program program;
  std::unique_ptr<Model> model;
  csgan_model_info info;
  int32_t device;
};

}  // namespace csgan

struct csgan_model {
  std::shared_ptr<const csgan::Loaded> loaded;
};
