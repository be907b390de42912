"""What NVRTC makes of uop's kernels, with no driver: the benchmarks at full size, and failures."""

import importlib
import re
import sys
from pathlib import Path

import gpt2
import pytest

import uop
from support.cuda_machines import compiling_for
from support.manuals import CHECKOUT
from uop.errors import CompileError
from uop_cuda import nvrtc

sys.path.append(str(CHECKOUT / "benchmarks"))
on_cuda = importlib.import_module("on_cuda")

WORKLOADS = [*on_cuda.streaming(on_cuda.FULL), on_cuda.matmul(on_cuda.FULL)]
each_capability = pytest.mark.parametrize("capability", [80, 90])


def compile_call(capability, function, shapes, dtype):
    with compiling_for(capability) as compiled:
        arguments = [uop.ones(shape, dtype).realize() for shape in shapes]
        compiled.clear()
        uop.jit(function)(*arguments).realize()
    return compiled


def assert_in_registers(compiled):
    assert compiled
    for kernel in compiled:
        entries = kernel.source.count("__global__")
        assert kernel.figures("bytes spill stores") == [0] * entries, kernel.log
        assert kernel.figures("bytes stack frame") == [0] * entries, kernel.log


@each_capability
@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_a_benchmark_stays_in_registers_and_loads_16_bytes_at_once(workload, capability):
    compiled = compile_call(capability, workload.uop, workload.shapes, workload.dtype)
    assert_in_registers(compiled)
    assert f"load_vector<{16 // workload.dtype.itemsize}>(in" in compiled[0].source


@each_capability
def test_decoding_with_gpt2_stays_in_registers(capability):
    sizes = on_cuda.GPT2 | {"n_layer": 2}
    with compiling_for(capability) as compiled:
        model = object.__new__(gpt2.GPT2)  # Its weights would take half a gigabyte in a file.
        model.config = gpt2.Config(**sizes, layer_norm_epsilon=1e-5, eos_token_id=None)
        model.weights = {
            name: uop.ones(shape[::-1] if ".c_" in name else shape).realize()
            for name, shape in on_cuda.weight_shapes(sizes)
        }
        step, cache = uop.jit(model.logits), model.new_cache(128)
        tokens = uop.ones(1, uop.int64).realize()
        uop.realize(*[part for layer in cache for part in layer])
        compiled.clear()
        step(tokens, 7, cache).argmax().realize()
    assert_in_registers(compiled)


@pytest.mark.parametrize(
    ("capability", "dtype", "math", "instructions"),
    [
        (90, uop.bfloat16, "default", ["m16n8k16.row.col.f32.bf16.bf16.f32"]),
        (80, uop.float16, "default", ["m16n8k16.row.col.f32.f16.f16.f32"]),
        (80, uop.float32, "fast", ["m16n8k8.row.col.f32.tf32.tf32.f32"]),
        (90, uop.float32, "default", []),
        (75, uop.bfloat16, "default", []),
    ],
    ids=str,
)
def test_tensor_cores_multiply_halves_and_float32_only_if_asked(
    capability, dtype, math, instructions
):
    with uop.options(math=math):
        (kernel,) = compile_call(capability, lambda a, b: a @ b, [(2048, 2048)] * 2, dtype)
    assert re.findall(r"mma\.sync\.aligned\.([\w.]+)", kernel.source) == instructions
    assert ("ldmatrix" in kernel.source) == (dtype.is_half and bool(instructions))
    assert_in_registers([kernel])


def test_a_failure_shows_the_log_and_where_the_source_is():
    source = 'extern "C" __global__ void broken(float* x) { x[0] = unheard_of; }'
    with pytest.raises(CompileError, match='identifier "unheard_of" is undefined') as failure:
        nvrtc.build("broken", source, 90)
    saved = Path(re.search(r"saved in (\S+\.cu)", str(failure.value))[1])
    assert saved.read_text(encoding="utf-8") == source
    saved.unlink()
