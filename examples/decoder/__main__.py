"""Runs a paged-KV decoder loop with FP8 weights and cache, and can plant one fault in it."""

import argparse

from .cache import CACHES
from .faults import KINDS, Fault
from .serve import serve
from .sizes import SIZES


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "decoder",
        description=__doc__,
        epilog="faults:\n" + "\n".join(f"  {kind:12}{text}" for kind, text in KINDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--sizes", choices=SIZES, default="tiny")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--shape", choices=CACHES, default="vllm", help="whose KV cache to use")
    parser.add_argument("--fault", choices=KINDS)
    parser.add_argument("--fault-layer", type=int, default=0)
    parser.add_argument("--fault-step", type=int, default=20, help="the earliest step")
    args = parser.parse_args()
    if not 0 <= args.fault_layer < args.layers:
        parser.error(f"there is no layer {args.fault_layer} among {args.layers}")
    return args


def main() -> None:
    args = parse()
    fault = Fault(args.fault, args.fault_layer, args.fault_step)
    outcome = serve(args.sizes, args.layers, args.steps, args.shape, fault)
    print(
        f"{args.steps} steps in {len(outcome.batch_sizes)} batch sizes: "
        f"{outcome.padded_steps} padded, {outcome.non_finite_steps} with a non-finite live output"
    )
    print("digest", outcome.digest)
    if args.fault and not fault.planted:
        raise SystemExit("The run ended before the fault could be planted.")
    if fault.planted:
        where = ", ".join(f"{name} {value}" for name, value in fault.planted.items())
        print(f"planted {args.fault} in layer {args.fault_layer}: {where}")


if __name__ == "__main__":
    main()
