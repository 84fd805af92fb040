// Stand-ins for a pybind11 extension: `_C` is made in two phases, and `single` in one. The
// functions have DeepGEMM's parameters, and call the module's `kernel`, which a test sets.
#include <pybind11/pybind11.h>

namespace py = pybind11;
using namespace py::literals;
using Object = const py::object &;

static void define(py::module_ &module)
{
    py::handle self = module;
    auto dense = [self](Object, Object, Object d, Object, Object, const std::string &, bool) {
        return self.attr("kernel")(d);
    };
    auto grouped = [self](Object, Object, Object d, Object, bool, bool) {
        return self.attr("kernel")(d);
    };
    module.def("fp8_fp4_gemm_nt", dense, "a"_a, "b"_a, "d"_a, "c"_a = py::none(),
               "recipe"_a = py::make_tuple(1, 128), "compiled_dims"_a = "n,k)",
               "disable_ue8m0_cast"_a = false);
    module.def("fp8_fp4_gemm_nn", dense, "a"_a, "b"_a, "d"_a, "c"_a = py::none(),
               "recipe"_a = py::none(), "compiled_dims"_a = "nk", "disable_ue8m0_cast"_a = false);
    module.attr("fp8_gemm_nt") = module.attr("fp8_fp4_gemm_nt");
    module.def("m_grouped_fp8_fp4_gemm_nt_contiguous", grouped, "a"_a, "b"_a, "d"_a,
               "grouped_layout"_a, "disable_ue8m0_cast"_a = false, "use_psum_layout"_a = false);
    module.def("m_grouped_fp8_fp4_gemm_nt_masked", grouped, "a"_a, "b"_a, "d"_a, "masked_m"_a,
               "expected_m"_a, py::kw_only(), "disable_ue8m0_cast"_a = false);
    module.def(
        "overloaded", [](Object) { return 1; }, "x"_a);
    module.def(
        "overloaded", [](Object, Object) { return 2; }, "x"_a, "y"_a);

    static const PyMethodDef by_hand[] = {
        {"by_hand", [](PyObject *, PyObject *x) { return Py_NewRef(x); }, METH_O, nullptr}, {}};
    PyModule_AddFunctions(module.ptr(), const_cast<PyMethodDef *>(by_hand));
}

PYBIND11_MODULE(_C, module)
{
    define(module);
}

extern "C" PYBIND11_EXPORT PyObject *PyInit_single()
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "single", nullptr, -1};
    auto module = py::reinterpret_steal<py::module_>(PyModule_Create(&definition));
    define(module);
    return module.release().ptr();
}
