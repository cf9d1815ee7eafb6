"""The kernels' whole source, as NVRTC is given it."""

from importlib import resources


def text_of(*names: str) -> str:
    return "\n".join((resources.files(__package__) / name).read_text("utf-8") for name in names)


def _multiply(width: int, in_registers: bool) -> str:
    """sums[64, width] += left[64, 16] times right[width, 16], by four warps.

    The instruction names each register, so C++ cannot write it for any width.
    """
    count = width // 2
    sums = ", ".join(f"%{at}" for at in range(count))
    if in_registers:
        kind, given = "uint4", ", ".join(f'"r"(left.{part})' for part in "xyzw")
        left, unturned = "{" + ", ".join(f"%{count + at}" for at in range(1, 5)) + "}", "0"
    else:
        kind, given, left, unturned = "unsigned long long", '"l"(left)', f"%{count + 1}", "0, 0"
    return f"""
void multiply(float (&sums)[{count}], {kind} left, unsigned long long right) {{
  asm volatile("wgmma.mma_async.sync.aligned.m64n{width}k16.f32.f16.f16 "
               "{{{sums}}}, {left}, %{count}, 1, 1, 1, {unturned};"
               : {", ".join(f'"+f"(sums[{at}])' for at in range(count))} : "l"(right), {given});
}}"""


def _source(name: str, in_registers: bool) -> str:
    products = (_multiply(width, in_registers) for width in range(8, 257, 8))
    return "\n".join([text_of("instructions.cuh"), *products, text_of("layout.cuh", name)])


convolve_patches = _source("patches.cu", in_registers=False)
finish_cells = _source("ending.cu", in_registers=True)
