"""`gpubof doctor [--device D]`"""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

    from gpubof.ops.self_check.check import Verdict


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "gpubof doctor",
        description="Check every fused operation against its reference on this machine, and time "
        "both. The exit status is 1 if one gives a wrong answer, crashes or hangs.",
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    options = parser.parse_args(arguments)

    from tabulate import tabulate

    from gpubof.ops import self_check
    from gpubof.runtime.devices import resolve_device

    print(tabulate(_machine().items(), tablefmt="plain"), flush=True)
    device = resolve_device(options.device)
    names, advice = _plan(device)
    print(f"\nChecking {len(names)} operations on {device}.\n", flush=True)
    verdicts = self_check.verdicts(device, names, afresh=True)
    if verdicts:
        header = "operation", "verdict", "fused", "library", "speed-up"
        print(tabulate([_row(*item) for item in verdicts.items()], header), end="\n\n")
    for name, verdict in verdicts.items():
        advice += _advice(name, verdict, device)
    print("\n".join(advice) or "Nothing is amiss.")
    # FAISS is only ever an option, and may well break ties in another order.
    judged = [verdict for name, verdict in verdicts.items() if name != self_check.FAISS]
    return int(any(verdict.failure or verdict.reference_failure for verdict in judged))


def _machine() -> dict[str, str]:
    import torch

    from gpubof.runtime import gpus
    from gpubof.runtime.machine import hardware, versions
    from gpubof.runtime.threads import allowed_cores

    host = hardware(torch.device("cpu"))
    facts = {
        "processor": f"{allowed_cores()} cores of {host['cpu']} ({host['cpu_instructions']})",
        "memory": f"{host['memory_gb']} GiB, {host['system']}",
        "driver": gpus.driver_name() or "no NVIDIA driver",
    }
    for index in gpus.visible_gpus():
        major, minor = gpus.capability(index)
        name = torch.cuda.get_device_name(index)
        facts[f"cuda:{index}"] = f"{name}, compute capability {major}.{minor}"
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    return facts | versions() | {"torch": f"{torch.__version__}, built for {build}"}


def _plan(device: "torch.device") -> tuple[list[str], list[str]]:
    """The operations to check, and advice about what cannot be checked."""
    import torch

    from gpubof.ops import self_check
    from gpubof.ops.dispatch import is_interpreted
    from gpubof.runtime import gpus

    obstacles = [gpus.driver_obstacle(), *map(gpus.gpu_obstacle, gpus.visible_gpus())]
    if gpus.driver_cuda() and not torch.version.cuda:
        obstacles.append("this torch was built without CUDA: install one that has it")
    advice = [f"A GPU cannot be used, since {obstacle}." for obstacle in obstacles if obstacle]
    if device.type == "cpu":
        fused = self_check.operations_with("cuda" if is_interpreted(device) else "cpu")
        return [name for name in self_check.operations_with("check") if name in fused], advice
    names = list(self_check.operations_with("cuda"))
    if obstacle := gpus.triton_obstacle(device):
        names = []
        advice.append(f"backend=auto takes library, which is slower, since {obstacle}.")
    if self_check.faiss_sees(device):
        return [*names, self_check.FAISS], advice
    return names, [*advice, "FAISS sees no GPU, so backend=library finds words by torch's product."]


def _row(name: str, verdict: "Verdict") -> list[str]:
    fused, library = verdict.seconds, verdict.reference_seconds
    times = [f"{1000 * seconds:.3g} ms" if seconds else "" for seconds in (fused, library)]
    return [name, verdict.status, *times, f"{library / fused:.1f}x" if fused and library else ""]


def _advice(name: str, verdict: "Verdict", device: "torch.device") -> list[str]:
    from gpubof.ops.self_check import FAISS

    if name == FAISS:
        if verdict.failure:
            return [
                f"backend=library finds words by torch's product, not FAISS: {verdict.failure}."
            ]
        return ["backend=library finds words with FAISS on the GPU."]
    lines = []
    if verdict.status == "unchecked":
        lines.append(f"{name}: {verdict.failure}. Run this again when the machine is free.")
    elif verdict.failure:
        meanwhile = "Use backend=library" if device.type == "cpu" else "backend=auto avoids it"
        lines.append(f"{name}: {verdict.failure}. {meanwhile}. Please report this output.")
    if verdict.reference_failure:
        lines.append(
            f"{name}, as library: {verdict.reference_failure}. Do not use backend=library on "
            f"{device}. Please report this output."
        )
    return lines
