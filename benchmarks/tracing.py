"""the share of kernel time that is traced to source nodes or is an inserted kernel (target: at least 99%)."""

from benchmarks.alternating import profile
from tests.support.graphs import ARCHITECTURES, LIGHT
from tests.support.needs import minilm


def main(folder):
    models = {name: LIGHT / f"light_{name}.onnx" for name in ARCHITECTURES} | {"MiniLM": minilm()}
    for name, model in models.items():
        layers = profile(model, "--measurements", 1)["layers"]
        total = sum(layer["seconds"] for layer in layers)
        shares = (
            f"{origin} {sum(layer['seconds'] for layer in layers if layer['origin'] == origin) / total:.1%}"
            for origin in ("source", "inserted", "untraced")
        )
        print(f"  {name}: {len(layers)} layers; {', '.join(shares)}", flush=True)
