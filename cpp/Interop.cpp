#include "Interop.h"

#include "mlir-c/Bindings/Python/Interop.h"
#include "mlir/CAPI/IR.h"

namespace nb = nanobind;

namespace {

nb::object create(const char *className, PyObject *capsule) {
  // Borrowed: `sys.modules` keeps it for as long as anything can call us.
  static nb::handle ir = nb::module_::import_("mlir.ir");
  return ir.attr(className).attr(MLIR_PYTHON_CAPI_FACTORY_ATTR)(nb::steal(capsule));
}

nb::object downcast(nb::object object) { return object.attr(MLIR_PYTHON_MAYBE_DOWNCAST_ATTR)(); }

template <typename Handle> auto open(nb::handle object, Handle (*fromCapsule)(PyObject *)) {
  nb::object capsule = object.attr(MLIR_PYTHON_CAPI_PTR_ATTR);
  Handle handle = fromCapsule(capsule.ptr());
  if (!handle.ptr)
    throw nb::python_error();
  return unwrap(handle);
}

} // namespace

namespace mlir_mesh {

nb::object toPython(mlir::Operation *op) {
  return op ? create("Operation", mlirPythonOperationToCapsule(wrap(op))) : nb::none();
}

nb::object toPython(mlir::OwningOpRef<mlir::ModuleOp> module) {
  return module ? create("Module", mlirPythonModuleToCapsule(wrap(module.release()))) : nb::none();
}

nb::object toPython(mlir::Value value) {
  return value ? create("Value", mlirPythonValueToCapsule(wrap(value))) : nb::none();
}

nb::object toPython(mlir::Type type) {
  return type ? downcast(create("Type", mlirPythonTypeToCapsule(wrap(type)))) : nb::none();
}

nb::object toPython(mlir::Attribute attr) {
  return attr ? downcast(create("Attribute", mlirPythonAttributeToCapsule(wrap(attr))))
              : nb::none();
}

nb::object toPython(mlir::Location location) {
  return create("Location", mlirPythonLocationToCapsule(wrap(location)));
}

mlir::Operation *toOperation(nb::handle object) {
  return open(object.attr("operation"), mlirPythonCapsuleToOperation);
}

mlir::Value toValue(nb::handle object) { return open(object, mlirPythonCapsuleToValue); }
mlir::Type toType(nb::handle object) { return open(object, mlirPythonCapsuleToType); }
mlir::Attribute toAttribute(nb::handle object) {
  return open(object, mlirPythonCapsuleToAttribute);
}
mlir::Location toLocation(nb::handle object) { return open(object, mlirPythonCapsuleToLocation); }
mlir::MLIRContext *toContext(nb::handle object) { return open(object, mlirPythonCapsuleToContext); }
mlir::DialectRegistry *toRegistry(nb::handle object) {
  return open(object, mlirPythonCapsuleToDialectRegistry);
}

} // namespace mlir_mesh
