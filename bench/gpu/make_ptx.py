"""Print kernels.cu as PTX, using the NVRTC of the package nvidia-cuda-nvrtc-cu12."""

import ctypes
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p
from importlib.metadata import distribution
from pathlib import Path

SOURCE = Path(__file__).with_name("kernels.cu")
OPTIONS = [b"--gpu-architecture=compute_70", b"--std=c++17", b"--fmad=false"]


def compile_kernels() -> str:
    folder = distribution("nvidia-cuda-nvrtc-cu12").locate_file("nvidia/cuda_nvrtc/lib")
    nvrtc, program = ctypes.CDLL(f"{folder}/libnvrtc.so.12"), c_void_p()

    def text_of(part: str) -> str:
        size = c_size_t()
        nvrtc[f"nvrtcGet{part}Size"](program, byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{part}"](program, text)
        return text.value.decode()

    name = SOURCE.name.encode()
    nvrtc.nvrtcCreateProgram(byref(program), SOURCE.read_bytes(), name, 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), (c_char_p * len(OPTIONS))(*OPTIONS))
    if status != 0 or text_of("ProgramLog").strip():
        sys.exit(f"error: NVRTC ends with status {status}:\n{text_of('ProgramLog')}")
    return text_of("PTX")


if __name__ == "__main__":
    print(compile_kernels())
