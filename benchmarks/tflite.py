"""the sum of ResNet-8's isolated layer times over its whole latency, with the same kernels (target: within 15%)."""

from benchmarks.alternating import profile, summary
from tests.support import needs

PROFILES = 8
KERNELS = [("--provider", name) for name in ("xnnpack", "builtin", "reference")] + [("--runtime", "tflite-micro")]


def main(folder):
    model = needs.shared("models/ic_int8.tflite")
    for flags in KERNELS:
        results = [profile(model, "--measurements", 3, *flags) for _ in range(PROFILES)]
        shares = [sum(x["seconds"] for x in each["layers"]) / each["latency"]["median"] for each in results]
        print(f"  {flags[1]}: {results[0]['latency']['median']:.4g} s; ratio {summary(shares)}", flush=True)
