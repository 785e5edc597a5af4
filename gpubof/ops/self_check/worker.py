"""The process that runs the checks: `python -m THIS REPORT DEVICE STEP_SECONDS OPERATION...`.

Before each step it adds a line to the report, so that a crash or a hang is blamed on the right
kernel. A line is the operation, its verdict so far, and the step in hand if there is one.
"""

import faulthandler
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import TextIO

import torch

from gpubof.ops import self_check
from gpubof.ops.dispatch import is_interpreted
from gpubof.ops.self_check.check import Arguments, Check, Outputs, Verdict
from gpubof.ops.self_check.supervisor import START_SECONDS
from gpubof.runtime.devices import is_out_of_memory
from gpubof.runtime.threads import allowed_cores

_PASSED = Verdict("passed")
_TIMED_SECONDS, _MOST_CALLS = 0.1, 20
_PREPARING = "the reference's answers"


class _Wrong(Exception):
    """A kernel's answer is not the reference's."""


class _Examination:
    """One operation on one device. Every answer is compared with the reference's on the CPU."""

    def __init__(self, name: str, device: torch.device, report: TextIO, step_seconds: int) -> None:
        self._name, self._device = name, device
        self._report, self._step_seconds = report, step_seconds
        self._doing, self._settled = "", False  # the step in hand; whether the verdict is written
        self._triton = name in self_check.operations_with("cuda") and (
            device.type == "cuda" or is_interpreted(device)
        )
        # The side of the workload's images, and how often they are repeated to fill the device.
        self._size = (300, 64) if device.type == "cuda" else (40, 1) if self._triton else (300, 2)

    def run(self) -> bool:
        """Report the verdict. False means that an error may have left the GPU unusable."""
        # Preparing imports large libraries and runs no fused kernel, so it can condemn none.
        self._doing = _PREPARING
        self._write(Verdict("unchecked", f"the check stopped on {_PREPARING}"))
        faulthandler.dump_traceback_later(START_SECONDS, exit=True)
        try:
            self._check: Check = import_module(f"gpubof.ops.{self._name}.check").CHECK
            side, copies = self._size
            once = self._check.run(*self._check.workload(side, 1), "library")
            self._expected = tuple(torch.cat([output] * copies) for output in once)
            self._workload = self._on_device(self._check.workload(side, copies))
            verdict = self._fused_verdict()
            self._write(verdict)
        except Exception as error:
            failure = f"it raised {_summary(error)} on {self._doing}"
            passing = isinstance(error, OSError | MemoryError) or is_out_of_memory(error)
            blameless = passing or self._doing == _PREPARING
            self._write(Verdict("unchecked" if blameless else "crashed", failure))
            return False
        self._settled = True
        try:
            self._write(verdict._replace(reference_seconds=self._time("library", "the workload")))
        except Exception as error:
            if not is_out_of_memory(error):
                said = str(error) if isinstance(error, _Wrong) else f"it raised {_summary(error)}"
                self._write(verdict._replace(reference_failure=said))
            return False
        return True

    def _fused_verdict(self) -> Verdict:
        """Time every tuning, and put the quickest that fits this GPU through the awkward cases."""
        self._begin("its import")
        count = len(import_module(f"gpubof.ops.{self._name}.cuda").TUNINGS) if self._triton else 1
        times = {}
        try:
            for index in range(count):
                with self._tuning(index):
                    blocks = f" with block sizes {index}" if self._triton else ""
                    times[index] = self._time("fused", f"the workload{blocks}")
            for index in sorted(times, key=times.__getitem__):
                with self._tuning(index):
                    for description, arguments in self._check.cases():
                        self._begin(description)
                        found = self._check.run(*self._on_device(arguments), "fused")
                        self._compare(found, self._check.run(*arguments, "library"))
                    return Verdict("passed", tuning=index, seconds=times[index])
        except _Wrong as wrong:
            return Verdict("wrong", str(wrong))
        return Verdict("crashed", "none of its block sizes fits this GPU")

    @contextmanager
    def _tuning(self, index: int) -> Iterator[None]:
        """Use these block sizes, and leave the block quietly if the GPU has no room for them."""
        self_check.known[self._name, self._device] = Verdict("passed", tuning=index)
        try:
            yield
        except Exception as error:
            if type(error).__name__ != "OutOfResources":  # Triton's, which may not be installed
                raise

    def _time(self, backend: str, description: str) -> float:
        """The quickest of a few calls, after one that compiles and whose answer is compared."""
        self._begin(description)
        self._compare(self._check.run(*self._workload, backend), self._expected)
        times: list[float] = []
        while sum(times) < _TIMED_SECONDS and len(times) < _MOST_CALLS:
            started = time.perf_counter()
            found = self._check.run(*self._workload, backend)
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)
            times.append(time.perf_counter() - started)
        self._compare(found, self._expected)  # a race may not show on the first call
        return min(times)

    def _compare(self, found: Outputs, expected: Outputs) -> None:
        found = tuple(output.cpu() for output in found)
        alike = [(o.shape, o.dtype) for o in found] == [(o.shape, o.dtype) for o in expected]
        if not (alike and self._check.agree(found, expected)):
            raise _Wrong(f"it gave a wrong answer on {self._doing}")

    def _on_device(self, arguments: Arguments) -> Arguments:
        """Tensors and records move, and all else stays."""
        return tuple(one.to(self._device) if hasattr(one, "to") else one for one in arguments)

    def _begin(self, step: str) -> None:
        self._doing = step
        faulthandler.dump_traceback_later(self._step_seconds, exit=True)  # needs no Python to run
        if not self._settled:
            self._write(Verdict("crashed"), step)

    def _write(self, verdict: Verdict, doing: str = "") -> None:
        print(json.dumps([self._name, verdict, doing]), file=self._report, flush=True)


def _summary(error: Exception) -> str:
    """One line. Triton's compiler gives the place first and the reason last."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    line = lines[-1] if type(error).__name__ == "CompilationError" else lines[0]
    return f"{type(error).__name__} ({line[:160]})"


def _start(device: torch.device, names: Sequence[str]) -> None:
    """A GPU or a C compiler that does not work is no kernel's fault, and may soon be mended."""
    torch.set_num_threads(allowed_cores())  # torch's own count ignores a container's quota
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.ones(1, device=device).item()
        if set(names) & set(self_check.operations_with("cuda")):
            import_module("triton").runtime.driver.active.get_current_target()  # builds its C code


def main(arguments: Sequence[str]) -> None:
    path, place, step_seconds, *names = arguments
    device = torch.device(place)
    try:
        _start(device, names)
    except Exception as error:
        sys.exit(_summary(error))  # a CUDA error's own last line is only general advice
    # Here every kernel is taken on trust, and the reference on a GPU is always torch's.
    self_check.known |= {(name, device): _PASSED for name in self_check.operations_with("cuda")}
    self_check.known[self_check.FAISS, device] = Verdict("unchecked", "it is being checked")
    with open(path, "a") as report, torch.no_grad():
        for name in names:
            if not _Examination(name, device, report, int(step_seconds)).run():
                break
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main(sys.argv[1:])
