"""Times PyTorch for the benchmarks. Usage: pytorch.py DEVICE THREADS, then one JSON request a line."""

import functools
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

DEVICE = sys.argv[1]
THREADS = int(sys.argv[2])

# Whatever a library prints goes to stderr, so that it cannot be taken for a reply.
REPLIES = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def reply(**fields: object) -> None:
    print(json.dumps(fields), file=REPLIES, flush=True)


def describe(error: BaseException) -> str:
    """Its first line: PyTorch adds pages of general advice."""
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]


try:
    import torch
    import torch.nn.functional as F
    from torch.nn.attention import SDPBackend, sdpa_kernel
except (ImportError, OSError) as missing:
    reply(error=describe(missing))
    sys.exit()

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
WARM_UP_CALLS = 3
TRIAL_PASSES = 3

Function = Callable[..., Any]


class CaptureError(Exception):
    """The calls ran, but cannot be put in a CUDA graph. That can leave the allocator and the generator unusable."""


def load(path: str) -> dict[str, torch.Tensor]:
    """Reads a safetensors file, since a GPU host may not have that package."""
    data = bytearray(Path(path).read_bytes())
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    entries.pop("__metadata__", None)
    return {
        name: torch.frombuffer(
            data, dtype=DTYPES[it["dtype"]], count=math.prod(it["shape"]), offset=start + it["data_offsets"][0]
        )
        .reshape(it["shape"])
        .to(DEVICE, copy=True)
        for name, it in entries.items()
    }


def repeated(period: torch.Tensor, shape: list[int], layout: str | None) -> torch.Tensor:
    """An input, from the values that it repeats."""
    count = math.prod(shape)
    whole = period.repeat(math.ceil(count / len(period)))[:count].reshape(shape)
    return whole.movedim(1, -1).contiguous().movedim(-1, 1) if layout == "channels-last" else whole


def on_back_end(name: str, function: Function, *inputs: torch.Tensor) -> object:
    """Calls `function` with one of the back ends of scaled_dot_product_attention."""
    with sdpa_kernel(getattr(SDPBackend, name)):
        return function(*inputs)


def gradients(
    function: Callable[..., torch.Tensor], inputs: tuple[torch.Tensor, ...], upstream: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    with torch.enable_grad():
        leaves = [it.detach().requires_grad_() for it in inputs]
        return torch.autograd.grad(function(*leaves), leaves, upstream)


class Pass:
    """One call of a function on each of some lists of inputs."""

    def __init__(self, function: Function, inputs: list[list[torch.Tensor]]) -> None:
        self.function = function
        self.inputs = inputs
        self.graph: torch.cuda.CUDAGraph | None = None
        self.result: Any = None

    def call_each(self) -> None:
        for tensors in self.inputs:
            # Each call may reuse the memory of the one before, as Warpsmith's do.
            self.result = None
            self.result = self.function(*tensors)

    def warm_up(self) -> None:
        """Compiling, cuDNN's search and the libraries' first allocations cannot happen during a capture."""
        for _ in range(WARM_UP_CALLS):
            self.function(*self.inputs[0])

    def capture(self) -> None:
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                self.call_each()
        except Exception as error:
            # Ending a broken capture raises an error of its own, which hides the cause.
            raise CaptureError(describe(error.__context__ or error)) from error
        self.graph = graph

    def run(self, passes: int) -> None:
        step = self.call_each if self.graph is None else self.graph.replay
        for _ in range(passes):
            step()

    def time(self, passes: int) -> float:
        """Milliseconds, by device events on a GPU."""
        if DEVICE == "cpu":
            began = time.perf_counter()
            self.run(passes)
            return 1000 * (time.perf_counter() - began)
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        start.record()
        self.run(passes)
        end.record()
        end.synchronize()
        return start.elapsed_time(end)

    def trial(self) -> float:
        self.time(1)
        return min(self.time(1) for _ in range(TRIAL_PASSES))

    def error(self, ours: torch.Tensor) -> float | None:
        """Of what is timed, so a graph that does not do the work is found out."""
        self.run(1)
        want = (self.result[0] if isinstance(self.result, tuple) else self.result).float()
        # Relative to each element's size plus the typical size, since narrow floats round the large ones coarsely.
        worst = ((ours.float() - want).abs() / (want.abs() + want.square().mean().sqrt())).max().item()
        return worst if math.isfinite(worst) else None


def prepare(request: dict[str, Any]) -> tuple[Pass, dict[str, object]]:
    """The fastest way to work out the expression, and what there is to say about it."""
    periods = load(request["file"])
    tensors = [repeated(periods[name], it["shape"], it.get("layout")) for name, it in request["inputs"].items()]
    sets = [[it.clone() for it in tensors] for _ in range(request["sets"])]
    inputs = [sets[call % len(sets)] for call in range(request["calls"])]
    source = f"lambda {', '.join(request['inputs'])}: {request['expression']}"
    eager = eval(source, {"torch": torch, "F": F, "gradients": gradients})
    functions = {"eager": eager}
    if request["compile"]:
        functions["torch.compile"] = torch.compile(eager, dynamic=False)
    for name in request["attentionBackEnds"]:
        functions[name] = functools.partial(on_back_end, name, eager)

    ways: dict[str, Pass] = {}
    unavailable: dict[str, str] = {}
    for name, function in functions.items():
        way = Pass(function, inputs)
        try:
            way.warm_up()
        except RuntimeError as error:
            if function is eager:
                raise
            unavailable[name] = describe(error)
            continue
        if request["capture"]:
            way.capture()
        ways[name] = way
    fastest = min(ways, key=lambda name: ways[name].trial())
    return ways[fastest], {"variant": fastest, "unavailable": unavailable}


def serve() -> None:
    """After an error the process ends, since a CUDA error can be permanent."""
    way = None
    reply(value=torch.__version__)
    for line in sys.stdin:
        request = json.loads(line)
        value: object = None
        if request["action"] == "prepare":
            way, value = prepare(request)
        elif request["action"] == "check":
            value = way.error(load(request["file"])["ours"])
        elif request["action"] == "time":
            value = way.time(request["passes"])
        else:
            way = None
        reply(value=value)


def main() -> None:
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    # Warpsmith's f32 is true f32, so the peer's must be too.
    torch.backends.cudnn.allow_tf32 = False
    if DEVICE == "cuda":
        if not torch.cuda.is_available():
            reply(error=f"PyTorch {torch.__version__} sees no GPU")
            return
        # The default stream cannot be captured. With one other stream for everything, no work needs ordering.
        torch.cuda.set_stream(torch.cuda.Stream())
    serve()


try:
    main()
except CaptureError as failure:
    reply(error=str(failure), inCapture=True)
except Exception as failure:
    reply(error=describe(failure))
