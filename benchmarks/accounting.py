"""the sum of the layers' times over the unprofiled latency, measured alternately (target: within 10%)."""

from benchmarks.alternating import profile, summary
from runner.models.onnx.architectures import squeezenet
from tests.support.graphs import LIGHT
from tests.support.needs import minilm


def main(folder):
    (folder / "squeezenet.onnx").write_bytes(squeezenet().SerializeToString())
    models = {"SqueezeNet": folder / "squeezenet.onnx", "ResNet-50": LIGHT / "light_resnet50.onnx", "MiniLM": minilm()}
    for name, model in models.items():
        results = [profile(model, "--measurements", 3) for _ in range(6)]
        ratios = [sum(layer["seconds"] for layer in each["layers"]) / each["latency"]["median"] for each in results]
        print(f"  {name}: {summary(ratios)}", flush=True)
