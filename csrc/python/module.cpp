// pycsgan._native: the C interface for Python, and nothing more. pycsgan/_native.pyi documents it.
#include "decoding.h"
#include "gradient_step.h"
#include "stream.h"

using namespace csgan::python;

namespace {

std::string describe(int device) {
  char text[4096];
  call_without_gil(
      [&](csgan_error* error) { return csgan_describe(device, text, sizeof text, error); });
  return text;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::class_<Model, std::shared_ptr<Model>>(module, "Model", py::buffer_protocol())
      .def(py::init<py::handle, bool, int, int, int, const std::string&>())
      .def_buffer([](const Model& model) {
        return py::buffer_info(static_cast<const uint8_t*>(model.info().file),
                               py::ssize_t(model.info().file_size));
      })
      .def_property_readonly("readings", [](const Model& model) { return model.info().readings; })
      .def_property_readonly("snapshots", [](const Model& model) { return model.info().snapshots; })
      .def_property_readonly("shape", [](const Model& model) {
        py::tuple shape(model.info().rank);
        for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = model.info().shape[axis];
        return shape;
      });
  py::class_<Context, std::shared_ptr<Context>>(module, "Context")
      .def_property_readonly("kernels", &Context::kernels)
      .def("enqueue", [](Context& context, uintptr_t stream, size_t frames, uintptr_t readings,
                         int32_t type, uintptr_t images, uintptr_t residuals, uintptr_t statuses,
                         uintptr_t history) {
        context.enqueue(at_addresses(frames, readings, type, images, residuals, statuses, history),
                        stream);
      });
  py::class_<Pool, std::shared_ptr<Pool>>(module, "Pool")
      .def(py::init<std::shared_ptr<Model>, int, py::object, py::object>())
      .def("acquire", &Pool::acquire)
      .def("release", &Pool::release)
      .def("decode",
           [](Pool& pool, size_t frames, uintptr_t readings, int32_t type, uintptr_t images,
              uintptr_t residuals, uintptr_t statuses, uintptr_t history) {
             return pool.decode(
                 at_addresses(frames, readings, type, images, residuals, statuses, history));
           })
      .def_property_readonly("try_decode", &Pool::shortcut);
  py::class_<Stream>(module, "Stream")
      .def(py::init<const Model&, int32_t, int32_t, bool, int32_t, int32_t, double>())
      .def("push", &Stream::push)
      .def("pop", &Stream::pop)
      .def("reset", &Stream::reset)
      .def("finish", &Stream::finish)
      .def("stats", &Stream::stats);
  module.attr("TYPE_CODES") = kTypeCodes;
  module.def("try_step", try_step);
  module.def("describe", describe);
}
